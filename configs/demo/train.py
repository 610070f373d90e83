"""Data-parallel linear regression with no framework: rank 0 averages everyone's gradients over TCP."""

import os
import random
import socket
import struct
import time

RANK = int(os.environ["TPURUN_RANK"])
WORLD_SIZE = int(os.environ["TPURUN_WORLD_SIZE"])
MASTER = (os.environ["TPURUN_MASTER_ADDR"], int(os.environ["TPURUN_MASTER_PORT"]))
MESSAGE = struct.Struct("3d")


def meet() -> list[socket.socket]:
    """Rank 0 gets a connection to each other rank, and each other rank one to rank 0."""
    if RANK == 0:
        with socket.create_server(MASTER) as server:
            return [server.accept()[0] for _ in range(WORLD_SIZE - 1)]
    while True:
        try:
            return [socket.create_connection(MASTER)]
        except ConnectionRefusedError:
            time.sleep(0.02)


def receive(peer: socket.socket) -> list[float]:
    data = peer.recv(MESSAGE.size, socket.MSG_WAITALL)
    if len(data) < MESSAGE.size:
        raise ConnectionError("Connection closed by peer")
    return list(MESSAGE.unpack(data))


def average(values: list[float], peers: list[socket.socket]) -> list[float]:
    if RANK != 0:
        peers[0].sendall(MESSAGE.pack(*values))
        return receive(peers[0])
    mean = [sum(column) / WORLD_SIZE for column in zip(values, *map(receive, peers), strict=True)]
    for peer in peers:
        peer.sendall(MESSAGE.pack(*mean))
    return mean


def main() -> None:
    peers = meet()
    random.seed(RANK)
    shard = [(x, 3 * x - 2 + random.gauss(0, 0.05)) for x in (random.uniform(-1, 1) for _ in range(250))]
    slope = offset = 0.0
    for step in range(101):
        errors = [(slope * x + offset - y, x) for x, y in shard]
        sums = [sum(e * e for e, _ in errors), sum(e * x for e, x in errors), sum(e for e, _ in errors)]
        loss, slope_gradient, offset_gradient = average([total / len(shard) for total in sums], peers)
        slope -= 0.3 * slope_gradient
        offset -= 0.3 * offset_gradient
        if RANK == 0 and step % 25 == 0:
            print(f"step {step} loss {loss:.4f}")
    print(f"y = {slope:.2f} x {offset:+.2f}")


if __name__ == "__main__":
    main()

"""A long link between two test hosts, for kernels that have no netem."""

import contextlib
import fcntl
import multiprocessing
import os
import queue
import struct
import threading
import time

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 1, 0x1000
# With packets this large, Python is not what limits the link.
MTU = 65000


def open_tunnel():
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, TUNSETIFF, struct.pack("16sH", b"far", IFF_TUN | IFF_NO_PI))
    return tunnel


def carry(source, target, delay):
    packets = queue.SimpleQueue()

    def take():
        while packet := os.read(source, MTU):
            packets.put((time.monotonic() + delay, packet))

    threading.Thread(target=take).start()
    while True:
        due, packet = packets.get()
        if (left := due - time.monotonic()) > 0:
            time.sleep(left)
        os.write(target, packet)


@contextlib.contextmanager
def far_apart(bed, one, other, round_trip):
    ends = [bed.in_network_of(host, open_tunnel) for host in (one, other)]
    for host, peer in [(one, other), (other, one)]:
        routes = [f"route add {bed.address(peer)} dev far src {bed.address(host)}"]
        routes.append(f"addr del {bed.ipv6_address(host)}/64 dev eth0")
        bed.ip(host, f"link set far up mtu {MTU} txqueuelen 10000", *routes)
    fork = multiprocessing.get_context("fork")
    carriers = [fork.Process(target=carry, args=(*pair, round_trip / 2)) for pair in (ends, ends[::-1])]
    for carrier in carriers:
        carrier.start()
    try:
        yield
    finally:
        for carrier, end in zip(carriers, ends, strict=True):
            carrier.kill()
            os.close(end)

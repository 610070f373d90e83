"""A stand-in for PyTorch/XLA's mesh service, so that the example needs no TPU.

As in the real one, ordinal 0 serves the mesh, every client says that it is waiting before it dials,
and `save` ends in a rendezvous of all the cores.
"""

import multiprocessing
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

_mesh = socket.socket()
_ordinal = 0


def _serve(cores: int) -> None:
    while True:
        for client in [_mesh.accept()[0] for _ in range(cores)]:
            client.close()


def _run(function: Callable[[int], None], ordinal: int, cores: int) -> None:
    global _ordinal
    _ordinal = ordinal
    if ordinal == 0:
        threading.Thread(target=_serve, args=(cores,), daemon=True).start()
    function(ordinal)


def spawn(function: Callable[[int], None], cores: int) -> None:
    _mesh.bind(("127.0.0.1", 0))
    _mesh.listen(cores)
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=_run, args=(function, ordinal, cores)) for ordinal in range(cores)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        sys.exit(1)


def rendezvous() -> None:
    address = _mesh.getsockname()
    sys.stderr.write(
        f"mesh_service.cc:208] Waiting to connect to client mesh master (300 seconds) localhost:{address[1]}\n"
    )
    with socket.create_connection(address) as master:
        master.recv(1)


def save(data: bytes, path: Path) -> None:
    if _ordinal == 0:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
    rendezvous()

"""Messages to the agent; runtime/wire.h lists them."""

import _socket
import os

_ADDRESS = "\0" + os.environ.get("TPURUN_CONTROL", "")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

# The hook calls these before it tells that the main program has failed.
before_failure: "list[Callable[[], None]]" = []


def connect() -> "_socket.socket":
    agent = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        agent.connect(_ADDRESS)
    except OSError:
        agent.close()
        raise
    return agent


def _bytes_of(message: str) -> bytes:
    """A file's name must arrive whole even if it is not UTF-8. An exception's text may have no bytes at all."""
    try:
        return message.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return message.encode("utf-8", "replace")


def tell(message: str, until_heard: bool = False) -> None:
    """Never raises, and never waits for long. It opens a socket each time, as a program may close any."""
    try:
        agent = connect()
        try:
            agent.settimeout(2)
            if until_heard:
                agent.bind("")  # The kernel chooses a name, to which the agent can answer.
            agent.send(b"\0" + _bytes_of(message)[:4000])
            if until_heard:
                agent.recv(1)
        finally:
            agent.close()
    except Exception:
        pass


def witness_sigterm() -> None:
    """Has the agent told of each SIGTERM that the handler which is set now gets. Never raises."""
    try:
        library = os.path.join(os.path.dirname(os.path.dirname(__file__)), "lib", "libtpurun-sigterm.so")
        __import__("ctypes").CDLL(library).tpurun_witness_sigterm(_ADDRESS[1:].encode())
    except Exception:
        pass

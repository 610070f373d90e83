"""Messages to the agent; runtime/wire.h lists them."""

import _socket
import os

_ADDRESS = "\0" + os.environ.get("TPURUN_CONTROL", "")


def connect() -> "_socket.socket":
    agent = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        agent.connect(_ADDRESS)
    except OSError:
        agent.close()
        raise
    return agent


def tell(message: str) -> None:
    """Never raises, and never waits for long. It opens a socket each time, as a program may close any."""
    try:
        agent = connect()
        try:
            agent.settimeout(2)
            agent.send(b"\0" + message.encode("utf-8", "replace")[:4000])
        finally:
            agent.close()
    except Exception:
        pass

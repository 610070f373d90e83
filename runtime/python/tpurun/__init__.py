"""What a Python worker can ask of tpurun, and tell it. Every worker has this package, with nothing installed."""

import os
import time

from _tpurun_wire import tell

__all__ = ["done", "heartbeat", "rank", "world_size"]

_next_heartbeat = 0.0


def rank() -> int:
    return int(os.environ.get("TPURUN_RANK", "0"))


def world_size() -> int:
    return int(os.environ.get("TPURUN_WORLD_SIZE", "1"))


def heartbeat(step: "int | None" = None) -> None:
    """Says that this worker is making progress. It is cheap enough to call at every step."""
    global _next_heartbeat
    if time.monotonic() >= _next_heartbeat:
        _next_heartbeat = time.monotonic() + 0.1
        tell("heartbeat" if step is None else f"heartbeat {step}")


def done() -> None:
    """Says that this worker's work is complete, whatever happens to it afterwards."""
    tell("done")

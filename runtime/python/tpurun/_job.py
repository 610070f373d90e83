"""The job as a whole: this worker's place in it, its store and its barrier."""

import ctypes
import os
import time

from _tpurun_wire import tell

from tpurun._library import Error, check, library

_next_heartbeat = 0.0
_own_store: "dict[bytes, bytes]" = {}


def _runs_under_tpurun() -> bool:
    return bool(os.environ.get("TPURUN_CONTROL"))


def _key(key: str) -> bytes:
    if "\0" in key:
        raise ValueError("a key cannot hold a NUL")
    return os.fsencode(key)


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
    """Says that this process's work is complete, whatever happens to it afterwards."""
    tell("done", until_heard=True)


def put(key: str, value: "str | bytes") -> None:
    """Gives a key its value, of at most 1 MiB, for this attempt. Text is stored as UTF-8."""
    data = value.encode() if isinstance(value, str) else bytes(memoryview(value))
    if _runs_under_tpurun():
        check(library().tpurun_put(_key(key), data, len(data)))
    else:
        _own_store[_key(key)] = data


def get(key: str) -> bytes:
    """Waits until some worker has put the key."""
    if not _runs_under_tpurun():
        if _key(key) not in _own_store:
            raise Error(f"nobody has put the key {key}")
        return _own_store[_key(key)]
    value, size = ctypes.c_void_p(), ctypes.c_size_t()
    check(library().tpurun_get(_key(key), ctypes.byref(value), ctypes.byref(size)))
    return ctypes.string_at(value, size.value)


def barrier() -> None:
    """Waits for all workers, as `tpurun-ctl barrier` does. `world.barrier()` is much faster."""
    if _runs_under_tpurun():
        check(library().tpurun_job_barrier())

"""libtpurun, through ctypes. It is loaded on first use, from beside this package."""

import ctypes
import functools
import os
from ctypes import c_char_p, c_double, c_int, c_size_t, c_void_p
from typing import Any, Iterator

_GROUP = _ADDRESS = c_void_p
_SIGNATURES: "dict[str, list[Any]]" = {
    "put": [c_char_p, c_char_p, c_size_t],
    "get": [c_char_p, _ADDRESS, _ADDRESS],
    "group_join": [c_char_p, c_int, c_int, _ADDRESS, _ADDRESS],
    "group_leave": [_GROUP],
    "group_abort": [_GROUP],
    "group_set_timeout": [_GROUP, c_double],
    "barrier": [_GROUP],
    "all_reduce": [_GROUP, _ADDRESS, c_size_t, c_int, c_int],
    "reduce": [_GROUP, _ADDRESS, c_size_t, c_int, c_int, c_int],
    "broadcast": [_GROUP, _ADDRESS, c_size_t, c_int, c_int],
    "all_gather": [_GROUP, _ADDRESS, _ADDRESS, c_size_t, c_int],
    "reduce_scatter": [_GROUP, _ADDRESS, _ADDRESS, c_size_t, c_int, c_int],
    "all_to_all": [_GROUP, _ADDRESS, _ADDRESS, c_size_t, c_int],
    "all_to_all_uneven": [_GROUP, _ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS, c_int],
    "send": [_GROUP, _ADDRESS, c_size_t, c_int, c_int, c_int],
    "recv": [_GROUP, _ADDRESS, c_size_t, c_int, c_int, c_int],
}
_INVALID, _INTERRUPTED = 1, 3

_raised_by_handlers: "list[BaseException]" = []


class Error(RuntimeError):
    """A peer is gone, or has made another call. Every later call on that group fails too."""


Error.__module__ = "tpurun"


def _run_signal_handlers() -> Iterator[int]:
    """Python runs them whenever it runs any code. Unlike a function, a generator resumes inside its `try`."""
    stop = 0
    while True:
        try:
            while True:
                answer, stop = stop, 0
                yield answer
        except GeneratorExit:
            return
        except BaseException as error:
            _raised_by_handlers.append(error)
            stop = 1


@functools.lru_cache(maxsize=None)
def library() -> Any:
    # Among the workers' tools, and in the environment that has tpurun's wheel.
    here = os.path.dirname(__file__)
    paths = [os.path.normpath(f"{here}/{folder}/libtpurun.so.1") for folder in ("../../lib", "../../..")]
    try:
        loaded: Any = ctypes.CDLL(next((path for path in paths if os.path.exists(path)), "libtpurun.so.1"))
    except OSError as error:
        raise Error(f"cannot load libtpurun, which may need a newer glibc: {error}") from None
    for name, arguments in _SIGNATURES.items():
        getattr(loaded, "tpurun_" + name).argtypes = arguments
    loaded.tpurun_last_error.restype = c_char_p
    handlers = _run_signal_handlers()
    next(handlers)
    loaded.interrupt_check = ctypes.CFUNCTYPE(c_int)(handlers.__next__)
    loaded.tpurun_set_interrupt_check(loaded.interrupt_check)
    return loaded


def check(status: int) -> None:
    if status == 0:
        return
    if status == _INTERRUPTED and _raised_by_handlers:
        raise _raised_by_handlers.pop()
    message = library().tpurun_last_error().decode(errors="replace")
    raise ValueError(message) if status == _INVALID else Error(message)

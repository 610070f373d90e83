"""What the hook does to Python's process pools, whose processes neither exit nor print when a task ends.

Each process of a pool tells the agent when it has no task. The pool's owner tells it of a task's exception for as
long as the program has not dealt with it. This is private API: a patch that no longer fits is left out.
"""

import _thread
import functools
import os
import sys
import time

from _tpurun_wire import tell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_MOST_KEPT = 1000
_WAITS = {
    "concurrent/futures/_base.py": ("result", "exception", "wait", "as_completed"),
    "concurrent/futures/process.py": ("shutdown", "_python_exit"),
    "multiprocessing/pool.py": ("wait", "next", "join"),
}

# Each exception as its description and its traceback, by the id of what would give it to the program.
_open: "dict[int, tuple[str, str]]" = {}
_reporting_pid = 0


def _report_tasks(tasks: "Any", results: "Any", has_raised: "Callable[[Any], bool]") -> None:
    """Runs in a process of a pool. A flood of tiny tasks goes untold, so that it is not slowed."""
    get, put = tasks.get, results.put
    ended, began, is_told = 0, 0.0, True

    def get_task(*args: "Any", **kwargs: "Any") -> "Any":
        nonlocal began
        if not began:
            tell("rest new")  # Only now, since the pool's initializer has run before.
        task = get(*args, **kwargs)
        began = time.monotonic()
        if is_told:
            tell("task")
        return task

    def put_result(result: "Any") -> None:
        nonlocal ended, is_told
        put(result)
        ended += 1
        is_told = ended <= 64 or time.monotonic() - began > 0.02
        if is_told:
            tell("rest raised" if has_raised(result) else "rest returned")

    tasks.get, results.put = get_task, put_result


def _watch_worker(module: "Any", name: str, has_raised: "Callable[[Any], bool]") -> None:
    original = getattr(module, name)

    @functools.wraps(original)
    def worker(tasks: "Any", results: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        if type(results).__module__.startswith(
            "multiprocessing"
        ):  # A pool of threads runs the same function.
            _report_tasks(tasks, results, has_raised)
        return original(tasks, results, *args, **kwargs)

    setattr(module, name, worker)


def _is_pool_awaited() -> bool:
    calls = __import__("_tpurun_shutdown").calls
    return any(
        frame.f_code.co_filename.endswith(file) and frame.f_code.co_name in names
        for innermost in sys._current_frames().values()
        for frame in calls(innermost)
        for file, names in _WAITS.items()
    )


def _report_exceptions() -> None:
    told = "pool"
    while True:
        time.sleep(0.25)
        message = "pool"
        for error, traceback in list(_open.values())[:1]:
            message = (
                f"pool {'awaited' if _is_pool_awaited() else 'unawaited'} {error[:500]}\0{traceback[-3000:]}"
            )
        if message != told:
            tell(message)
            told = message


def _note(holder: object, error: "Any") -> None:
    """Only an exception that has come from another process carries its traceback as text."""
    global _reporting_pid
    remote = getattr(error, "__cause__", None)
    if not type(remote).__name__.endswith("RemoteTraceback") or len(_open) >= _MOST_KEPT:
        return
    _open.setdefault(id(holder), (__import__("_tpurun_shutdown").describe(error), str(remote).strip('\n"')))
    if _reporting_pid != os.getpid():
        _reporting_pid = os.getpid()
        try:
            _thread.start_new_thread(_report_exceptions, ())  # `threading` does not list such a thread.
        except RuntimeError:  # Python starts no thread in its shutdown.
            error, traceback = _open[id(holder)]
            tell(f"pool awaited {error[:500]}\0{traceback[-3000:]}")


def _patch_executor(module: "Any") -> None:
    future: Any = sys.modules["concurrent.futures._base"].Future
    set_exception, leave = future.set_exception, module.ProcessPoolExecutor.__exit__

    def read_exception(self: "Any") -> "Any":
        _open.pop(id(self), None)
        return self.__dict__["_exception"]

    def write_exception(self: "Any", error: "Any") -> None:
        self.__dict__["_exception"] = error

    # Whichever way the program asks a future for its outcome, that reads this attribute.
    members = {"_exception": property(read_exception, write_exception), "__module__": future.__module__}
    failed_future = type("Future", (future,), members)

    @functools.wraps(set_exception)
    def set_and_note(self: "Any", error: "Any") -> None:
        if type(self) is future and not self.done():
            _note(self, error)
            if id(self) in _open:
                self.__class__ = failed_future
        set_exception(self, error)

    @functools.wraps(leave)
    def leave_and_note(self: "Any", kind: "Any", error: "Any", traceback: "Any") -> "Any":
        # An exception on its way out of the `with` is not printed until every other task has ended.
        _note(self, error)
        try:
            return leave(self, kind, error, traceback)
        finally:
            _open.pop(id(self), None)

    future.set_exception, module.ProcessPoolExecutor.__exit__ = set_and_note, leave_and_note
    _watch_worker(module, "_process_worker", lambda result: getattr(result, "exception", None) is not None)


def _note_failed_results(kind: "Any") -> None:
    original = kind._set

    @functools.wraps(original)
    def set_and_note(self: "Any", index: int, outcome: "Any") -> None:
        if not outcome[0] and not getattr(self, "_error_callback", None):
            _note(self, outcome[1])
        original(self, index, outcome)

    kind._set = set_and_note


def _note_collection(kind: "Any", name: str) -> None:
    original = getattr(kind, name)

    @functools.wraps(original)
    def collect(self: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        try:
            return original(self, *args, **kwargs)
        except Exception as error:
            if error.__cause__ is not None:  # The task's own exception, and no timeout.
                _open.pop(id(self), None)
            raise

    setattr(kind, name, collect)


def _patch_pool(module: "Any") -> None:
    for kind in (module.ApplyResult, module.MapResult, module.IMapIterator, module.IMapUnorderedIterator):
        _note_failed_results(kind)
    for kind, name in [
        (module.ApplyResult, "get"),
        (module.IMapIterator, "next"),
        (module.IMapIterator, "__next__"),
    ]:
        _note_collection(kind, name)
    _watch_worker(module, "worker", lambda result: not result[2][0])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)

PATCHES: "dict[str, Callable[[Any], None]]" = {
    "concurrent.futures.process": _patch_executor,
    "multiprocessing.pool": _patch_pool,
}

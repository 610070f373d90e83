"""The part of the hook that is only needed once a Python has failed, or lingers in its shutdown."""

import os
import sys

from _tpurun_wire import tell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

_FUTEX_CALLS = {"202", "98"}  # On x86-64, and on Arm.
_FUTEX_PRIVATE = 128
# These only say that a child has failed.
_RELAYS = {"CalledProcessError", "ChildFailedError", "ProcessExitedException", "ProcessRaisedException"}
# Daemon threads that wake on a timer for as long as the process lives, and that nothing waits for.
_HOUSEKEEPERS = ("tqdm/_monitor.py", "event_file_writer.py", "sentry_sdk/monitor.py")


def describe(error: BaseException) -> str:
    try:
        text = str(error).strip()
    except Exception:
        text = ""
    return type(error).__name__ + (": " + text if text else "")


def _flags_of(error: BaseException) -> str:
    return "cr" if any(kind.__name__ in _RELAYS for kind in type(error).__mro__) else "c"


def has_excepthook_exited(outermost_call: str) -> bool:
    """Then the status is the one that it has chosen. `outermost_call` is that of the latest sys.exit."""
    code = getattr(getattr(sys.excepthook, "__func__", sys.excepthook), "__code__", None)
    return code is not None and (
        outermost_call == code.co_name != "<module>" or "SystemExit" in code.co_names
    )


def end_by_exception() -> "tuple[int, str, str]":
    """Debuggers and pytest set sys.last_value too; only an uncaught one went through the outermost frame."""
    traceback, error = getattr(sys, "last_traceback", None), sys.last_value
    if traceback is not None:
        frame = traceback.tb_frame
        if frame.f_back is not None or frame.f_code.co_name not in ("<module>", "_run_module_as_main"):
            return 0, "", "-"
    if error is None or (traceback is None and not isinstance(error, SyntaxError)):
        return 0, "", "-"
    return 130 if isinstance(error, KeyboardInterrupt) else 1, describe(error), _flags_of(error)


def end_of_child(bootstrap: "FrameType") -> "tuple[int, str, str]":
    """multiprocessing catches a child's exception, and keeps the status in a local variable."""
    code = bootstrap.f_locals.get("exitcode")
    error = sys.exc_info()[1]
    if error is not None and not isinstance(error, SystemExit):
        return 1, describe(error), _flags_of(error)
    if isinstance(error, SystemExit):
        code = error.code
    status = 0 if code is None else code & 255 if isinstance(code, int) else 1
    return status, f"sys.exit({code!r})", "-"


def raised_anew(frames: "list[tuple[FrameType, int]]") -> bool:
    """Whether one of the frames went on to a `raise` of its own, which may have carried another status."""
    import opcode

    raising = opcode.opmap["RAISE_VARARGS"]
    return any(
        frame.f_lasti != then
        and frame.f_code.co_code[frame.f_lasti] == raising
        and frame.f_code.co_code[frame.f_lasti + 1] > 0
        for frame, then in frames
    )


def writes_into_pipeline(pipe: int) -> bool:
    """True for `python | tee`, and false where an ancestor has the pipe too, as with `$(python)`."""
    pid = os.getppid()
    while pipe and pid > 1:
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                name, _, fields = stat.read().rpartition(b")")
            if name.endswith(b"(rank-keeper"):
                break
            links = [f"/proc/{pid}/fd/{fd}" for fd in os.listdir(f"/proc/{pid}/fd") if int(fd) > 2]
            if any(os.path.lexists(link) and os.readlink(link) == f"pipe:[{pipe}]" for link in links):
                return False
        except OSError:
            break
        pid = int(fields.split()[1])
    return pipe != 0


def _has_relatives() -> bool:
    """Whether another process lives that may share a lock with this one."""
    processes = sys.modules.get("multiprocessing.process")
    if processes is None:
        return False
    return bool(processes.active_children()) or processes.current_process().name != "MainProcess"


def _kernel_wait(thread: object) -> "str | None":
    """`untimed` or `timed` for a wait on a lock, `other` for any other; None if it cannot be read."""
    try:
        with open(f"/proc/self/task/{getattr(thread, 'native_id', None)}/syscall") as file:
            call = file.read().split()
    except OSError:
        return None
    if call[0] not in _FUTEX_CALLS:
        return "other"
    if not int(call[2], 16) & _FUTEX_PRIVATE and _has_relatives():
        return "other"
    # A thread that has woken waits for the interpreter lock, with a timeout of a few milliseconds.
    return "untimed" if int(call[4], 16) == 0 else "timed"


def _python_wait(frame: "FrameType") -> str:
    """The same from a frame, for the main thread, which has left its wait to run this."""
    code = frame.f_code
    if os.path.basename(code.co_filename) != "threading.py":
        return "other"
    if code.co_name not in ("wait", "join", "acquire", "_shutdown", "_wait_for_tstate_lock"):
        return "other"
    return "untimed" if frame.f_locals.get("timeout") in (None, -1) else "timed"


def calls(frame: "FrameType | None") -> "list[FrameType]":
    """The innermost first."""
    found = []
    while frame is not None:
        found.append(frame)
        frame = frame.f_back
    return found


def _place(frame: "FrameType") -> str:
    """The call into the standard library, and the program's own line that made it."""
    library = os.path.dirname(os.__file__)
    call = frame.f_code.co_name
    for own in calls(frame):
        if not own.f_code.co_filename.startswith(library) or "site-packages" in own.f_code.co_filename:
            return f"{call} at {os.path.basename(own.f_code.co_filename)}:{own.f_lineno}"
        call = own.f_code.co_name
    return frame.f_code.co_name


def tell_holder(main_frame: "FrameType | None") -> None:
    """A daemon thread holds nothing, but one that sleeps, backs off or is on the network may yet wake the others."""
    threading = sys.modules.get("threading")
    if main_frame is None or threading is None:
        return
    frames = sys._current_frames()
    untimed = _python_wait(main_frame) == "untimed"
    holders = []
    for thread in threading.enumerate():
        if thread is threading.main_thread() or thread.ident not in frames:
            continue
        wait = _kernel_wait(thread) or _python_wait(frames[thread.ident])
        files = [frame.f_code.co_filename for frame in calls(frames[thread.ident])]
        keeps_house = thread.daemon and any(file.endswith(_HOUSEKEEPERS) for file in files)
        may_be_working = wait != "untimed" and not keeps_house
        untimed = untimed and not may_be_working
        if may_be_working or not thread.daemon:
            holders.append(f"the thread {thread.name}, in {_place(frames[thread.ident])}")
    names = [frame.f_code.co_name for frame in calls(main_frame)]
    if "_shutdown" not in names:
        holders.insert(0, f"the exit handler {names[-1]}, in {_place(main_frame)}")
    tell(f"held {'untimed' if untimed else 'timed'} {'; '.join(holders[:3])}")


def tell_abandoned_files() -> None:
    """Those that a function of another thread has open for writing. One that only waits has left it as it wants it."""
    import io

    own = sys._getframe()
    for frame in sys._current_frames().values():
        if frame is own or _python_wait(frame) != "other":
            continue
        for value in [value for call in calls(frame) for value in call.f_locals.values()]:
            is_file = type(value) in (io.FileIO, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
            if is_file and not value.closed and value.writable() and value.fileno() > 2:
                verb = "appended " if "a" in getattr(value, "mode", "") else "abandoned "
                tell(verb + os.readlink(f"/proc/self/fd/{value.fileno()}"))

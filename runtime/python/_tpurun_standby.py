"""Holds a Python before its script's first line, with the script's packages imported, until it is needed.

launcher/agent/standby/standbys.h has the other end. The standby says a text that ends with a NUL if it has failed.
It is released by a message with two descriptors: a file with the variables that have changed, and the one that
a cold worker would have had in the place of this line.

Whatever this imports would hide a module of the job's that has the same name, so that is next to nothing.
"""

import _socket
import os
import sys
import time

from _tpurun_wire import tell

LINE = 19
OOM_SCORE = "/proc/self/oom_score_adj"
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_TPURUNS = os.path.dirname(__file__) + "/"


def is_installed(path: str) -> bool:
    return (
        "/site-packages" in path or "/dist-packages" in path or path.startswith((_STANDARD_LIBRARY, _TPURUNS))
    )


def stamp(path: str) -> "tuple[int, int] | None":
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def say(text: str) -> None:
    os.write(LINE, text.encode(errors="replace") + b"\0")


def _read(path: "str | int") -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, content: bytes) -> None:
    try:
        with open(path, "wb") as file:
            file.write(content)
    except OSError:
        pass


def _command() -> "list[str]":
    return [os.fsdecode(word) for word in _read("/proc/self/cmdline").split(b"\0")[:-1]]


def enter_script() -> "list[str]":
    """Does what Python does just before it runs a script, and gives the words from the script's name on."""
    words = _command()[1:]
    while words[0] in ("-u", "-B", "-O", "-OO", "-c", ""):
        del words[0]
    is_module = words[0] == "-m"
    folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(words[0]))
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, folder)
    script = words[0]
    if is_module:
        script = os.path.join(folder, *words[1].split("."))
        script += "/__main__.py" if os.path.isdir(script) else ".py"
    sys.argv[:] = [script, *words[2:]] if is_module else words
    # Without it, packages take the session for an interactive one.
    sys.modules["__main__"].__file__ = os.path.abspath(script)
    return words


class Pacer:
    """Before each module is loaded, it waits while all processors are busy.

    A low priority would not do: without privileges it cannot be raised again, and it counts for nothing against
    the processes of another session.
    """

    def __init__(self) -> None:
        self.line = _socket.socket(fileno=os.dup(LINE))
        # Pausing only spreads the cost. Once a run has had a fault, it is worth paying sooner.
        self.time_over_harm = 5 if os.environ.get("TPURUN_ATTEMPT", "0") == "0" else 2
        self.processors = len(os.sched_getaffinity(0))
        self.worked, self.resumed = time.process_time(), time.monotonic()

    def is_released(self, patience: float) -> bool:
        self.line.settimeout(patience)
        try:
            return bool(self.line.recv(1, _socket.MSG_PEEK))
        except OSError:
            return False

    def find_spec(self, *_: object) -> None:
        work = time.process_time() - self.worked
        if work < 0.02:
            return
        # As long as it has waited for a processor, so long it has kept others waiting.
        waited = time.monotonic() - self.resumed - work
        end = time.monotonic() + self.time_over_harm * min(waited, work)
        while time.monotonic() < end and self.count_running() > self.processors:
            if self.is_released(0.05):
                break
        self.worked, self.resumed = time.process_time(), time.monotonic()

    @staticmethod
    def count_running() -> int:
        return int(_read("/proc/loadavg").split()[3].split(b"/")[0])


def _set_niceness(niceness: int) -> bool:
    try:
        for thread in os.listdir("/proc/self/task"):
            os.setpriority(os.PRIO_PROCESS, int(thread), niceness)
    except OSError:
        return False
    return True


def _find_change(stamps: "dict[str, object]") -> str:
    return next((f"{path} has changed" for path, known in stamps.items() if stamp(path) != known), "")


def _import(steps: "list[str]", pacer: Pacer) -> str:
    """Gives what went wrong."""
    path, first_word = list(sys.path), sys.argv[0]
    enter_script()
    folder = sys.path[0] if sys.path != path else None
    sys.meta_path.insert(1, pacer)
    try:
        for step in steps:
            exec(step, {"os": os})
    except BaseException as error:
        return f"`{step}` has raised {type(error).__name__} in its standby"
    sys.meta_path.remove(pacer)
    if folder in sys.path:
        sys.path.remove(folder)
    del sys.modules["__main__"].__file__
    sys.argv[0] = first_word
    return ""


def _await_release(pacer: Pacer) -> "list[bytes]":
    """Gives NAME=VALUE for each variable to set, and NAME for each to remove."""
    pacer.line.settimeout(None)
    _, ((_, _, sent),), _, _ = pacer.line.recvmsg(1, _socket.CMSG_SPACE(8))
    pacer.line.close()
    variables, extra = memoryview(sent).cast("i")
    os.lseek(variables, 0, os.SEEK_SET)
    has_extra, *changes = _read(variables).split(b"\0")
    os.dup2(extra, LINE) if has_extra else os.close(LINE)
    os.close(extra)
    return changes


def _apply(changes: "list[bytes]", environment: "dict[bytes, bytes] | os._Environ[bytes]") -> None:
    for change in changes:
        name, is_set, value = change.partition(b"=")
        if is_set:
            environment[name] = value
        else:
            environment.pop(name, None)


def _stand_by(plan: str, oom_score: bytes) -> None:
    steps, stamps, note = eval(plan, {})
    environment, pacer, niceness = dict(os.environb), Pacer(), os.nice(0)
    os.set_inheritable(LINE, False)
    if _set_niceness(niceness - 1):
        _set_niceness(19)
    trouble = _find_change(stamps) or _import(steps, pacer)
    if trouble:
        say(trouble)
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    stamps.update({path: stamp(path) for path in files if isinstance(path, str)})

    changes = _await_release(pacer)
    _set_niceness(niceness)
    _write(OOM_SCORE, oom_score)
    trouble = trouble or _find_change(stamps)
    tell("warmth " + (f"starts cold: {trouble}" if trouble else f"starts warm{note}"))
    if trouble:
        _apply(changes, environment)
        os.execve(sys.executable, _command(), environment)
    _apply(changes, os.environb)
    sys.modules["_tpurun_hook"].watch_absent_files()


def hold(role: str) -> None:
    """It only returns once the standby has been released. `role` is "rehearse", or what a rehearsal has said."""
    oom_score = _read(OOM_SCORE)
    _write(OOM_SCORE, b"1000")
    if "_tpurun_hook" not in sys.modules or sys.version_info < (3, 8):
        say("a standby needs Python 3.8, with tpurun's hook")
        os._exit(0)
    if role.startswith("rehearse"):
        __import__("_tpurun_rehearsal").rehearse(role.endswith("spare"))
    _stand_by(role, oom_score)

"""Tries a script's opening in a process that is then thrown away, and says how much of it a standby may run.

An import that is about to act on the world is stopped before it does, and is left to the worker with all that
follow it.
"""

import _thread
import os
import re
import stat
import sys
import tempfile

from _tpurun_opening import Opening
from _tpurun_standby import Pacer, enter_script, is_installed, say, stamp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

# No standby can know these.
OF_ATTEMPT = re.compile(r"(TPURUN_)?MASTER_PORT|TPURUN_ATTEMPT|TORCHELASTIC_RESTART_COUNT|TF_CONFIG")
OF_SEAT = re.compile(r"(TPURUN_|TPURUN_NODE_|GROUP_|ROLE_|PMI_)?RANK|(TPURUN_)?MASTER_ADDR")
DEVICES = re.compile(r"/dev/(nvidia|accel|vfio|kfd|dri|infiniband)")
# Their native code joins the job, or takes a device, as it loads.
ACTING = {"mpi4py", "horovod", "torch_xla"}
# The functions through which a framework first touches its devices.
DEVICE_CALLS = {
    "torch._C": ["_cuda_getDeviceCount", "_cuda_init", "_xpu_getDeviceCount", "_xpu_init"],
    "jax._src.xla_bridge": ["backends"],
}
CHANGING_EVENTS = {"os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink", "os.link", "os.truncate"}
PATH_HELPERS = (
    "genericpath.py",
    "<frozen genericpath>",
    "pathlib.py",
    "pathlib/_local.py",
    "pathlib/_abc.py",
)
MODULE_FINDERS = re.compile(r"importlib|zipimport|pkg_resources|pkgutil|_tpurun_")
# PyTorch loads this for its first optimizer, and it takes as long as PyTorch itself.
LATE_IMPORT = "import torch._dynamo"
SETS_UNKNOWN_VARIABLE = re.compile(r"""environ(\.update|\[[^'"]|\.setdefault\([^'"]| *\|=)|putenv|dotenv""")


class Rehearsal:
    def __init__(self, opening: Opening, is_on_spare: bool) -> None:
        self.opening, self.is_on_spare = opening, is_on_spare
        self.passed: "list[str]" = []
        self.read: "set[str]" = set()  # By the steps that have passed.
        self.reading: "set[str]" = set()
        self.step = ""
        self.gains = False
        self.checkpoints = os.path.realpath(os.environ.pop("TPURUN_CHECKPOINTS", "") or os.devnull) + "/"
        self.scratch = (os.path.realpath(tempfile.gettempdir()) + "/", "/dev/shm/", "/proc/")
        self.home, self.folder = os.path.realpath(os.path.expanduser("~")), os.getcwd()
        has_tpu = any(name.startswith(("accel", "vfio")) for name in os.listdir("/dev"))
        self.acting = ACTING | {"tensorflow"} if has_tpu else ACTING
        self.guarded: "set[str]" = set()
        self.consulted: "set[str]" = (
            set()
        )  # Settings and data. A standby is only good while they stay the same.
        self.written: "set[str]" = set()

    def conclude(self, why: str = "") -> "NoReturn":
        """It ends the process, since a package may catch any exception."""
        self.step, step = "", self.step
        if not self.gains:
            say(f"`{step}` {why}" if why else "its script does not begin by importing an installed package")
        else:
            paths = [
                *self.opening.texts,
                *(self.consulted - self.written),
                *(each for each in sys.path if is_installed(each) and "-packages" in each),
            ]
            note = f"; `{step}` {why}" if why else ""
            plan = (self.passed, {path: stamp(path) for path in paths}, note)
            say(f"{plan!r}\n{' '.join(sorted(self.read))}\n")
        os._exit(0)

    def may_change(self, path: str) -> bool:
        """Packages keep caches and settings of their own."""
        if "/__pycache__" in path or path == os.devnull or path.startswith(self.home + "/."):
            return True
        return path.startswith(self.scratch) and not path.startswith(self.folder + "/")

    def consult(self, name: "Any") -> None:
        """Python's own search for modules does not count, or every file that the job writes would."""
        frame: "Any" = sys._getframe(2)
        while frame and frame.f_code.co_filename.endswith(PATH_HELPERS):
            frame = frame.f_back
        if isinstance(name, int) or not frame or MODULE_FINDERS.search(frame.f_code.co_filename):
            return
        path = os.path.abspath(os.fsdecode(name or "."))
        is_passing = path.startswith((*self.scratch, "/sys/", "/dev/")) and not f"{path}/".startswith(
            self.folder + "/"
        )
        if not is_passing and not is_installed(path):
            self.consulted.add(path)

    def watch_looks(self) -> None:
        original = os.stat

        def look(path: "Any", **keys: "Any") -> os.stat_result:
            is_folder = False
            try:
                status = original(path, **keys)
                is_folder = stat.S_ISDIR(status.st_mode)
                return status
            finally:
                if self.step and not is_folder:
                    self.consult(path)

        os.stat = look

    def audit(self, event: str, arguments: "tuple[Any, ...]") -> None:
        if not self.step:
            return
        if event == "exec":  # Not find_spec, with which packages only ask whether another is installed.
            folder, file = os.path.split(getattr(arguments[0], "co_filename", ""))
            name = os.path.basename(folder)
            if file == "__init__.py" and folder.endswith("-packages/" + name) and name in self.acting:
                self.conclude(f"loads {name}, which may act at once")
        if event == "socket.connect" and not str(arguments[1]).startswith("\0tpurun/"):
            self.conclude("opens a connection")
        if event in ("os.listdir", "os.scandir"):
            self.consult(arguments[0])
        if (event != "open" and event not in CHANGING_EVENTS) or isinstance(arguments[0], int):
            return
        path = os.path.realpath(os.fsdecode(arguments[0]))
        if DEVICES.match(path):
            self.conclude("opens " + path)
        if path.startswith(self.checkpoints):
            self.conclude("reads the checkpoint")
        changes = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
        is_relative_to_descriptor = event != "open" and isinstance(arguments[-1], int) and arguments[-1] > 2
        if changes and not is_relative_to_descriptor and not self.may_change(path):
            self.conclude("writes " + path)
        self.written.add(path) if changes else self.consult(arguments[0])

    def find_spec(self, *_: object) -> None:
        self.guard_devices()

    def guard_devices(self) -> None:
        for name, functions in DEVICE_CALLS.items():
            for function in functions:
                if function not in self.guarded and hasattr(sys.modules.get(name), function):
                    self.guarded.add(function)
                    setattr(sys.modules[name], function, lambda *_, **__: self.conclude("looks for devices"))

    def watch_variables(self) -> None:
        kind: "Any" = type(os.environ)
        get = kind.__getitem__

        def note(environment: "Any", name: "str | bytes") -> "Any":
            # Going through all of them, as a copy does, is not reading one.
            if sys._getframe(1).f_code.co_name not in ("__iter__", "copy"):
                self.reading.add(os.fsdecode(name))
            return get(environment, name)

        kind.__getitem__ = note

    def find_objection(self, before: "dict[str, str]", modules: "set[str]") -> str:
        read, after = set(self.reading), os.environ.copy()
        changed = {name for name in {*before, *after} if before.get(name) != after.get(name)}
        self.reading = read | changed
        for name in sorted(self.reading if "os.environ" not in self.step else []):
            if OF_ATTEMPT.fullmatch(name) or (self.is_on_spare and OF_SEAT.fullmatch(name)):
                return f"reads {name}"
            # The script would set it again, and undo that.
            if name in changed and self.opening.assigned.get(name, sys.maxsize) < len(self.passed):
                return f"changes {name}"
            if self.step == LATE_IMPORT and any(
                re.search(rf"""['"]{re.escape(name)}['"]""", text) for text in self.opening.texts.values()
            ):
                return f"reads {name}, which the script names"
        for name in set(sys.modules) - modules:
            origin = getattr(getattr(sys.modules[name], "__spec__", None), "origin", None) or ""
            if origin.startswith("/") and not is_installed(origin):
                return f"loads {origin}, which is the job's own"
        if _thread._count() > 0:
            return "starts a thread, which could act at any time"
        for descriptor in os.listdir("/proc/self/fd"):
            if DEVICES.match(os.path.realpath("/proc/self/fd/" + descriptor)):
                return "opens a device"
        return ""

    def try_step(self, step: str) -> None:
        before, modules = os.environ.copy(), set(sys.modules)
        self.step, self.reading = step, set()
        try:
            exec(step, {"os": os})
        except BaseException as error:
            self.conclude(f"raises {type(error).__name__}")
        self.guard_devices()
        objection = self.find_objection(before, modules)
        if objection:
            self.conclude(objection)
        self.passed.append(step)
        self.read |= self.reading
        files = (
            str(vars(sys.modules[name]).get("__file__"))
            for name in set(sys.modules) - modules
            if hasattr(sys.modules[name], "__dict__")
        )
        self.gains = self.gains or any("-packages/" in path for path in files)

    def run(self) -> "NoReturn":
        sys.meta_path[1:1] = [self, Pacer()]
        self.watch_variables()
        self.watch_looks()
        sys.addaudithook(self.audit)
        for step in self.opening.steps:
            self.try_step(step)
        text = "".join(self.opening.texts.values())
        if "torch" in sys.modules and "optim" in text and not SETS_UNKNOWN_VARIABLE.search(text):
            self.try_step(LATE_IMPORT)
        self.conclude()


def rehearse(is_on_spare: bool) -> "NoReturn":
    os.nice(19)
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(nowhere, stream)
    Rehearsal(Opening(enter_script()), is_on_spare).run()

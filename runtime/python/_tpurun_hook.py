"""Tells tpurun how a Python's main program ended, and dumps its stacks on request.

It runs in every Python of a job, 3.6 and later, so it imports next to nothing, and it lets no error of
its own reach the program.
"""

import _signal
import _thread
import atexit
import builtins
import faulthandler
import os
import sys

from _tpurun_wire import before_failure, connect, tell, witness_sigterm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, ModuleType
    from typing import Any, Callable

DUMP_STACKS, TELL_HOLDER, LET_GO = 57, 58, 59
PR_SET_PTRACER = 0x59616D61

_main_thread = 0
_ended = False
_dump_socket = -1


class LetGo(BaseException):
    """Raised in a main thread that waits in its shutdown for something that cannot happen."""


class Wrapped:
    """Stands for a built-in function. Unlike a Python function, it does not bind when a class holds it."""

    def __init__(self, original: "Any", replacement: "Callable[..., Any]") -> None:
        self.__wrapped__ = original
        self._replacement = replacement

    def __call__(self, *args: "Any", **kwargs: "Any") -> "Any":
        return self._replacement(self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> str:
        return str(self.__wrapped__.__name__)


def _wrap(module: "ModuleType", name: str, replacement: "Callable[..., Any]") -> None:
    if hasattr(module, name):
        wrapped = Wrapped(getattr(module, name), replacement)
        wrapped.__module__ = module.__name__
        setattr(module, name, wrapped)


def _stdout_pipe() -> int:
    try:
        status = os.fstat(1)
    except OSError:
        return 0
    return status.st_ino if status.st_mode & 0o170000 == 0o010000 else 0


def _admit_tracer(agent: int) -> None:
    """Under Yama, this lets the agent's py-spy read the stacks."""
    try:
        ctypes = __import__("ctypes")
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(agent))
    except Exception:
        pass


def _begin() -> None:
    global _main_thread, _ended
    _main_thread, _ended = _thread.get_ident(), False
    tell(f"start {_dump_socket} {_stdout_pipe()}")
    # A short program may have gone before the agent can look where its output goes.
    for console in ("/proc/self/fd/1", "/proc/self/fd/2"):
        if os.path.isfile(console):
            tell(f"console {os.path.realpath(console)}")
    if "TPURUN_PTRACER" in os.environ:
        _admit_tracer(int(os.environ["TPURUN_PTRACER"]))


def _may_be_piped() -> bool:
    """A quick test that rules out the worker's command itself, and children that inherit their stdout."""
    return os.getpgrp() != os.getpid() and os.stat(f"/proc/{os.getppid()}/fd/1").st_ino != os.fstat(1).st_ino


def _end(code: int, error: str = "", flags: str = "-") -> None:
    global _ended
    if _ended:
        return
    _ended = True
    for tell_more in before_failure if code != 0 else []:
        tell_more()
    try:
        if (code != 0 or _may_be_piped()) and _shutdown_module().writes_into_pipeline(_stdout_pipe()):
            flags += "p"
    except Exception:
        pass
    # A `raise SystemExit(1)` looks like a 0 from here, so the agent gets the chance to see the true status.
    tell(f"ended {code} {flags} {error}", until_heard=code == 0 and "p" in flags)


def _shutdown_module() -> "Any":
    return __import__("_tpurun_shutdown")


def _exit_code(value: object) -> int:
    return 0 if value is None else value & 255 if isinstance(value, int) else 1


class _ExitWitness:
    """Rides on a SystemExit. One that is freed with no frame running was not caught by the program,
    unless it is only the context of a later one."""

    made = 0
    outermost = "<module>"  # The first call of the stack on which the main thread last called sys.exit.

    def __init__(self, value: object, frame: "FrameType | None") -> None:
        self.number = _ExitWitness.made = _ExitWitness.made + 1
        self.value = value
        self.calls = []
        while frame is not None:
            self.calls.append((frame, frame.f_lasti))
            frame = frame.f_back

    def __reduce__(self) -> "Any":
        return int, ()

    def __del__(self) -> None:
        try:
            code = _exit_code(self.value)
            uncaught = sys._getframe().f_back is None and _thread.get_ident() == _main_thread
            latest = self.number == _ExitWitness.made
            if uncaught and latest and code != 0 and not _shutdown_module().raised_anew(self.calls):
                _end(code, f"sys.exit({self.value!r})")
        except Exception:
            pass


def _exit(original: "Any", *args: "Any", **kwargs: "Any") -> None:
    try:
        original(*args, **kwargs)
    except SystemExit as request:
        witness = request.__dict__["_tpurun"] = _ExitWitness(request.code, sys._getframe(1).f_back)
        if _thread.get_ident() == _main_thread and witness.calls:
            _ExitWitness.outermost = witness.calls[-1][0].f_code.co_name
        raise


def _exit_at_once(original: "Any", status: int) -> None:
    _end(_exit_code(status), f"os._exit({status!r})")
    original(status)


def _execute(original: "Any", *args: "Any", **kwargs: "Any") -> None:
    tell("exec")
    original(*args, **kwargs)


def _set_handler(original: "Any", number: int, handler: "Any") -> "Any":
    previous = original(number, handler)
    if number == _signal.SIGTERM and callable(handler):
        witness_sigterm()
    return previous


def _let_go(_signal_number: int, _frame: object) -> None:
    raise LetGo("tpurun ended this wait")


def _main_program_ended(caller: "FrameType | None" = None) -> None:
    try:
        if sys.flags.inspect or hasattr(sys, "ps1"):
            _end(0)
        elif caller is not None and caller.f_code.co_name == "_bootstrap":  # multiprocessing
            _end(*_shutdown_module().end_of_child(caller))
        elif hasattr(sys, "last_value") and not _shutdown_module().has_excepthook_exited(
            _ExitWitness.outermost
        ):
            _end(*_shutdown_module().end_by_exception())
        _end(0)
        _signal.signal(TELL_HOLDER, lambda _number, frame: _shutdown_module().tell_holder(frame))
        _signal.signal(LET_GO, _let_go)
    except Exception:
        pass


def _leave() -> None:
    """The last exit handler. After it, the interpreter kills the daemon threads."""
    if sys._getframe().f_back is not None:  # The program has called its handlers itself.
        return
    _main_program_ended()
    try:
        if len(sys._current_frames()) > 1:
            _shutdown_module().tell_abandoned_files()
    except Exception:
        pass


def _patch_threading(threading: "Any") -> None:
    """The interpreter calls this first of all in its shutdown, before it waits for any thread."""
    shutdown = threading._shutdown

    def _shutdown() -> None:
        _main_program_ended(sys._getframe().f_back)
        try:
            shutdown()
        except LetGo:
            pass

    threading._shutdown = _shutdown


def _register_at_exit(original: "Any", *args: "Any", **kwargs: "Any") -> "Any":
    # The program's handlers run before the hook's own, so the end must be seen through `threading`.
    __import__("threading")
    return original(*args, **kwargs)


class _ImportWatch:
    """Patches a few modules right after they have loaded."""

    frameworks = {
        "torch",
        "torch.distributed.distributed_c10d",
        "torch.distributed.launcher.api",
        "accelerate.commands.launch",
        "deepspeed.launcher",
        "torch_xla",
        "torch.distributed.elastic.multiprocessing.api",
        "lightning.pytorch.trainer.connectors.callback_connector",
        "pytorch_lightning.trainer.connectors.callback_connector",
        "transformers.trainer",
        "accelerate.accelerator",
        "lightning.pytorch.trainer.trainer",
        "pytorch_lightning.trainer.trainer",
        "deepspeed.runtime.engine",
        "orbax.checkpoint",
        "jax._src.clusters",
        "jax._src.distributed",
        "jax._src.xla_bridge",
        "tensorflow.python.distribute.collective_all_reduce_strategy",
    }
    pools = {"concurrent.futures.process", "multiprocessing.pool"}
    # PyTorch/XLA has moved its rendezvous from package to package, so these go by the last part of the name.
    meshes = {"xla_model", "pjrt", "xm"}
    names = {"threading", "safetensors", *frameworks, *pools}

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        is_wanted = name in self.names or name.rpartition(".")[2] in self.meshes
        if not is_wanted or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if type(spec.loader).__name__ == "SourceFileLoader":  # Others may serve many modules.
                    self._follow(name, spec.loader)
                return spec
        return None

    def _follow(self, name: str, loader: "Any") -> None:
        def exec_module(module: "ModuleType") -> None:
            del loader.exec_module
            loader.exec_module(module)
            try:
                if name == "threading":
                    _patch_threading(module)
                elif name == "safetensors":
                    if "_tpurun_absent" in sys.modules:
                        sys.modules["_tpurun_absent"].patch_safetensors(_wrap)
                elif name in self.pools:
                    __import__("_tpurun_pools").PATCHES[name](module)
                elif name in self.frameworks:
                    __import__("_tpurun_frameworks").PATCHES[name](module)
                else:
                    __import__("_tpurun_frameworks").watch_mesh(module)
            except Exception:
                pass

        loader.exec_module = exec_module


def watch_absent_files() -> None:
    if "TPURUN_ABSENT" in os.environ:
        __import__("_tpurun_absent").install(_wrap)


def _install() -> None:
    global _dump_socket
    _dump_socket = connect().detach()
    faulthandler.register(DUMP_STACKS, file=_dump_socket, all_threads=True)
    if sys.stderr is not None:
        faulthandler.enable(file=2)
    _begin()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_begin)
    atexit.register(_leave)
    _wrap(atexit, "register", _register_at_exit)
    _wrap(atexit, "_ncallbacks", lambda original: max(original() - 1, 0))
    for module, name in [(sys, "exit"), (builtins, "exit"), (builtins, "quit")]:
        _wrap(module, name, _exit)
    _wrap(os, "_exit", _exit_at_once)
    _wrap(_signal, "signal", _set_handler)
    for name in ["execv", "execve"]:
        _wrap(os, name, _execute)
    if "threading" in sys.modules:
        _patch_threading(sys.modules["threading"])
    sys.meta_path.insert(0, _ImportWatch())
    watch_absent_files()


_install()

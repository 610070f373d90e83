"""Has the agent fetch an absent file of the checkpoint, as soon as the program asks for it.

launcher/agent/checkpoints/restoring.h says what such a file is.
"""

import builtins
import errno
import io
import os
import sys

from _tpurun_wire import connect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

FOLDER = os.environ["TPURUN_ABSENT"]


def _fetch(path: object) -> bool:
    """Returns whether it was an absent file."""
    target = os.path.realpath(os.fsdecode(path)) if isinstance(path, (str, bytes, os.PathLike)) else ""
    if not target.startswith(os.path.realpath(FOLDER) + "/") or os.path.lexists(target):
        return False
    agent = connect()
    try:
        agent.bind("")
        agent.send(b"\0absent " + os.fsencode(os.path.join(FOLDER, *target.split("/")[-2:])))
        agent.recv(1)
    finally:
        agent.close()
    if os.path.lexists(target):
        return True
    trouble = os.path.dirname(target) + ".trouble"
    if not os.path.lexists(trouble):
        return False
    with open(trouble) as file:
        # Not FileNotFoundError, which a program may take for a reason to start afresh.
        raise RuntimeError(f"tpurun cannot get {path} from another host: {file.read()}")


def _fetching(original: "Callable[..., Any]", *args: "Any", **kwargs: "Any") -> "Any":
    try:
        return original(*args, **kwargs)
    except OSError as error:
        if error.errno != errno.ENOENT or not _fetch(args[0] if args else error.filename):
            raise
    return original(*args, **kwargs)


def _fetching_first(original: "Callable[..., Any]", *args: "Any", **kwargs: "Any") -> "Any":
    _fetch(args[0] if args else kwargs.get("filename"))
    return original(*args, **kwargs)


def patch_safetensors(wrap: "Callable[..., None]") -> None:
    """It opens its files in native code. A standby has loaded it already, and others have taken its function."""
    original = sys.modules["safetensors"].safe_open
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("safe_open") is original:
            wrap(module, "safe_open", _fetching_first)


def install(wrap: "Callable[..., None]") -> None:
    if hasattr(os.stat, "__wrapped__"):
        return
    for module, name in [(builtins, "open"), (io, "open"), (os, "open"), (os, "stat")]:
        wrap(module, name, _fetching)
    # Programs ask these whether a function takes such arguments.
    wrapped: "list[Any]" = [os.open, os.stat]
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        functions.update([each for each in wrapped if each.__wrapped__ in functions])
    if "safetensors" in sys.modules:
        patch_safetensors(wrap)

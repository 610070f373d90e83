"""Has the agent fetch an absent file of the checkpoint, as soon as the program asks for it.

launcher/agent/checkpoints/restoring.h says what such a file is.
"""

import builtins
import errno
import io
import os
import shutil
import sys

from _tpurun_wire import connect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

FOLDER = os.environ["TPURUN_ABSENT"]


def _target_of(path: object) -> str:
    """Empty unless it is the link of an absent file, or leads to one."""
    if not isinstance(path, (str, bytes, os.PathLike)) or not os.path.islink(path):
        return ""
    target = os.path.realpath(os.fsdecode(path))
    return target if target.startswith(os.path.realpath(FOLDER) + "/") else ""


def _fetch(path: object) -> bool:
    """Returns whether it has brought an absent file."""
    target = _target_of(path)
    if not target or os.path.lexists(target):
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


def take_over(path: "Any", keeps_content: bool = False) -> None:
    """Before a write, since nothing can be written through the link."""
    target = _target_of(path)
    if not target:
        return
    if keeps_content:
        _fetch(path)
        os.chmod(target, 0o644)
        os.replace(target, path)
    else:
        os.unlink(path)


def _opening(original: "Callable[..., Any]", *args: "Any", **kwargs: "Any") -> "Any":
    how = args[1] if len(args) > 1 else kwargs.get("mode", kwargs.get("flags"))
    path = args[0] if args else kwargs.get("file", kwargs.get("path"))
    if isinstance(how, str) and set(how) & set("wa+"):
        take_over(path, "w" not in how)
    elif isinstance(how, int) and how & (os.O_WRONLY | os.O_RDWR) and not how & os.O_EXCL:
        take_over(path, not how & os.O_TRUNC)
    return _fetching(original, *args, **kwargs)


def _copying_mode(original: "Callable[..., Any]", src: "Any", dst: "Any", **kwargs: "Any") -> None:
    """The job's own copy is not read-only."""
    original(src, dst, **kwargs)
    if _target_of(src) and not os.path.islink(dst):
        os.chmod(dst, os.stat(dst).st_mode | 0o200)


class _Entry:
    """As os.scandir gives them, for a link that leads nowhere yet."""

    def __init__(self, entry: "os.DirEntry[str]") -> None:
        self._entry = entry

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._entry, name)

    def __fspath__(self) -> str:
        return self._entry.path

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return follow_symlinks

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._entry, follow_symlinks=follow_symlinks)


class _Scan:
    def __init__(self, original: "Callable[..., Any]", *args: "Any", **kwargs: "Any") -> None:
        self._entries = original(*args, **kwargs)
        self.close = self._entries.close

    def __enter__(self) -> "_Scan":
        return self

    __iter__ = __enter__

    def __exit__(self, *_: object) -> None:
        self.close()

    def __next__(self) -> "Any":
        entry = next(self._entries)
        return _Entry(entry) if entry.is_symlink() and _target_of(entry) else entry


def _fetching_first(original: "Callable[..., Any]", *args: "Any", **kwargs: "Any") -> "Any":
    _fetch(args[0] if args else kwargs.get("filename"))
    return original(*args, **kwargs)


def _serializing(original: "Callable[..., Any]", *args: "Any", **kwargs: "Any") -> "Any":
    take_over(args[1] if len(args) > 1 else kwargs.get("filename"))
    return original(*args, **kwargs)


def patch_safetensors(wrap: "Callable[..., None]") -> None:
    """It opens its files in native code. A standby has loaded it already, and others have taken its functions."""
    for name, replacement in [("safe_open", _fetching_first), ("serialize_file", _serializing)]:
        original = getattr(sys.modules["safetensors"], name)
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get(name) is original:
                wrap(module, name, replacement)


def install(wrap: "Callable[..., None]") -> None:
    if hasattr(os.stat, "__wrapped__"):
        return
    for module in (builtins, io, os):
        wrap(module, "open", _opening)
    wrap(os, "stat", _fetching)
    wrap(os, "access", _fetching_first)
    wrap(os, "scandir", _Scan)
    # Programs ask these whether a function takes such arguments.
    wrapped: "list[Any]" = [os.open, os.stat, os.access, os.scandir]
    for functions in (
        os.supports_dir_fd,
        os.supports_fd,
        os.supports_follow_symlinks,
        os.supports_effective_ids,
    ):
        functions.update([each for each in wrapped if each.__wrapped__ in functions])
    for name in ("copymode", "copystat"):
        wrap(shutil, name, _copying_mode)
    if "safetensors" in sys.modules:
        patch_safetensors(wrap)

"""Loads tpurun's hook, and then the sitecustomize that this one hides. Any Python can read this file."""

import os
import sys


def _hide_hooks_files():
    # type: () -> None
    """Coverage tools pass over code whose file's name is in angle brackets."""
    imports = sys.modules["_frozen_importlib_external"]

    def get_code(self, name):
        # type: (object, str) -> object
        code = imports.SourceFileLoader.get_code(self, name)
        if name.startswith("_tpurun_"):
            sys.modules["_imp"]._fix_co_filename(code, "<tpurun/" + name + ">")
        return code

    loader = type("SourceFileLoader", (imports.SourceFileLoader,), {"get_code": get_code})
    sys.path_importer_cache[_folder] = imports.FileFinder(_folder, (loader, [".py"]))
    sys.modules["_imp"]._fix_co_filename(get_code.__code__, "<tpurun/sitecustomize>")


def _hold(role):
    # type: (str) -> None
    """Whatever goes wrong, a standby must not go on to its script."""
    try:
        __import__("_tpurun_standby").hold(role)
    except BaseException:
        os._exit(1)


_folder = os.path.dirname(__file__)
_role = os.environ.pop("TPURUN_STANDBY", "")
if sys.version_info >= (3, 6):
    try:
        _hide_hooks_files()
        __import__("_tpurun_hook")
    except Exception:  # tpurun then works from /proc and the logs.
        pass

_this = sys.modules.pop("sitecustomize")
_place = sys.path.index(_folder) if _folder in sys.path else 0
sys.path[:] = [_entry for _entry in sys.path if _entry != _folder]
try:
    __import__("sitecustomize")
except ImportError as _error:
    if "sitecustomize" not in str(_error):
        raise
finally:
    sys.path.insert(_place, _folder)
    sys.modules.setdefault("sitecustomize", _this)
    if _role:
        _hold(_role)

"""Loads tpurun's hook, and then the sitecustomize that this one hides. Any Python can read this file."""

import os
import sys

if sys.version_info >= (3, 6):
    try:
        __import__("_tpurun_hook")
    except Exception:  # tpurun then works from /proc and the logs.
        pass

_this = sys.modules.pop("sitecustomize")
_folder = os.path.dirname(__file__)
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

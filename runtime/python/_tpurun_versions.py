"""Writes NAME VERSION to a descriptor for each named package that this Python has. Any Python 3 can run it."""

import importlib
import importlib.util
import os
import platform
import sys


def recorded_version(name: str) -> str:
    try:
        if sys.version_info >= (3, 8):
            return str(importlib.import_module("importlib.metadata").version(name))
        return str(importlib.import_module("pkg_resources").get_distribution(name).version)
    except Exception:
        return ""


def find_version(name: str) -> str:
    if name == "python":
        return platform.python_version()
    for distribution in [name, name + "-cpu", name + "-gpu", name + "-tpu", name + "-nightly"]:
        version = recorded_version(distribution)
        if version:
            return version
    # Importing is slow, and the only way for a module that is not named after its package.
    module = name.replace("-", "_")
    try:
        spec = importlib.util.find_spec(module)
        if spec is None or spec.origin is None:
            return ""
        return str(getattr(importlib.import_module(module), "__version__", "unknown"))
    except Exception:
        return ""


if __name__ == "__main__":
    sys.path[0] = os.getcwd()
    for wanted in sys.argv[2:]:
        os.write(int(sys.argv[1]), (wanted + " " + find_version(wanted) + "\n").encode())

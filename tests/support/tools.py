"""Programs that only some tests need. scripts/install-frameworks.sh puts them where this looks."""

import os
import subprocess
from pathlib import Path

import pytest

ENVIRONMENTS = Path(os.environ.get("TPURUN_TEST_ENVIRONMENTS", "/opt/tpurun-ci"))


def skip(reason):
    """CI skips nothing."""
    if os.environ.get("TPURUN_TEST_EVERYTHING"):
        pytest.fail(f"this test {reason}")
    pytest.skip(reason)


def path_with(module):
    """A PATH on which `python3` can import the module."""
    for prefix in sorted(ENVIRONMENTS.glob("*")):
        if any(prefix.glob(f"lib/python3*/site-packages/{module}")):
            return f"{prefix}/bin:/usr/bin:/bin"
    finder = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec('{module}'))"
    if subprocess.run(["/usr/bin/python3", "-c", finder]).returncode != 0:
        skip(f"needs {module}")
    return "/usr/bin:/bin"


def new_libssh2():
    """A folder for LD_LIBRARY_PATH that holds libssh2 1.11 or later."""
    if not (ENVIRONMENTS / "libssh2/lib/libssh2.so.1").exists():
        skip("needs conda-forge's libssh2")
    return str(ENVIRONMENTS / "libssh2/lib")

"""Programs that only some tests need. scripts/install-frameworks.sh puts them where this looks."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from support.waiting import wait_until

ENVIRONMENTS = Path(os.environ.get("TPURUN_TEST_ENVIRONMENTS", "/opt/tpurun-ci"))


def skip(reason):
    """CI skips nothing."""
    if os.environ.get("TPURUN_TEST_EVERYTHING"):
        pytest.fail(f"this test {reason}")
    pytest.skip(reason)


def is_sanitized():
    return bool(os.environ.get("TPURUN_SANITIZED"))


def path_with(module):
    """A PATH on which `python3` can import the module."""
    # Another one has an older JAX.
    for prefix in [ENVIRONMENTS / "torch", *sorted(ENVIRONMENTS.glob("*"))]:
        if any(prefix.glob(f"lib/python3*/site-packages/{module}")):
            return f"{prefix}/bin:/usr/bin:/bin"
    finder = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec('{module}'))"
    if subprocess.run(["/usr/bin/python3", "-c", finder]).returncode != 0:
        skip(f"needs {module}")
    return "/usr/bin:/bin"


def path_with_new_torch():
    """Debian's torchrun cannot start a worker, and its PyTorch is too old for the recorder or the backend."""
    if not (ENVIRONMENTS / "torch").exists():
        skip("needs conda-forge's PyTorch")
    return path_with("torch")


@contextlib.contextmanager
def cgroup(controller):
    """A new cgroup below the test's own."""
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    parent = controller + groups[controller] if controller in groups else ""
    group = Path("/sys/fs/cgroup", parent, f"tpurun-test-{os.getpid()}")
    try:
        group.mkdir()
    except OSError:
        skip(f"needs a {controller} cgroup")
    try:
        yield group
    finally:
        wait_until(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to be empty")
        group.rmdir()


def new_libssh2():
    """A folder for LD_LIBRARY_PATH that holds libssh2 1.11 or later."""
    if not (ENVIRONMENTS / "libssh2/lib/libssh2.so.1").exists():
        skip("needs conda-forge's libssh2")
    return str(ENVIRONMENTS / "libssh2/lib")

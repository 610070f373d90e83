"""Lets the agent read PyTorch's flight recorder, which a thread of PyTorch's own serves even while the GIL is held."""

import ctypes
import functools
import os
import sys
import tempfile
import time

from _tpurun_wire import before_failure, tell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Few enough to be read every second. From PyTorch 2.11 on the recorder is on anyway.
ENTRIES = "128"
SIZE_VARIABLES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")

_servers: "dict[int, int]" = {}  # By pid, a descriptor of the socket's file.
_groups_told: "set[str]" = set()


def _start_server() -> int:
    """The socket's file is removed at once, and the agent reaches it through this process's descriptor."""
    server_type = sys.modules["torch"]._C._distributed_c10d._WorkerServer
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, open(os.devnull, "w") as nowhere:
        stderr = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)  # It announces itself in a warning.
            server = server_type(folder + "/socket")
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        # Its destructor waits for a thread that a forked child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(server))
        return os.open(folder + "/socket", os.O_PATH)


def _pause_for_graphs(distributed: "Any") -> None:
    """A send or a receive that has been captured stays in the recorder, so after one it is never read again."""
    graph = sys.modules["torch"].cuda.CUDAGraph
    begin, end = graph.capture_begin, graph.capture_end
    check = getattr(distributed, "_check_single_tensor", None)
    under_way, has_captured_transfer = 0, check is None

    def check_and_note(*args: "Any") -> None:
        nonlocal has_captured_transfer
        has_captured_transfer |= sys._getframe(1).f_code.co_name in ("isend", "irecv", "send", "recv")
        if check is not None:
            check(*args)

    @functools.wraps(begin)
    def capture_begin(*args: "Any", **kwargs: "Any") -> "Any":
        nonlocal under_way
        under_way += 1
        distributed._check_single_tensor = check_and_note
        tell("capturing", until_heard=True)
        return begin(*args, **kwargs)

    @functools.wraps(end)
    def capture_end(*args: "Any", **kwargs: "Any") -> "Any":
        nonlocal under_way
        result = end(*args, **kwargs)
        under_way -= 1
        if under_way == 0:
            distributed._check_single_tensor = check
            if not has_captured_transfer:
                tell("captured")
        return result

    graph.capture_begin, graph.capture_end = capture_begin, capture_end


def prepare() -> None:
    """Before a group is made."""
    version = tuple(int(part) for part in sys.modules["torch"].__version__.split(".")[:2])
    if version < (2, 11) and not any(name in os.environ for name in SIZE_VARIABLES):
        os.environ[SIZE_VARIABLES[version < (2, 8)]] = ENTRIES


def join(distributed: "Any") -> None:
    if distributed.get_world_size() < 2:
        return
    pid = os.getpid()
    if pid not in _servers:
        is_off = next((os.environ[name] for name in SIZE_VARIABLES if name in os.environ), "") == "0"
        try:
            if not _servers and hasattr(getattr(sys.modules["torch"], "cuda", None), "CUDAGraph"):
                _pause_for_graphs(distributed)
            _servers[pid] = -1 if is_off else _start_server()
        except Exception:
            _servers[pid] = -1
        before_failure.append(lambda: tell("failing", until_heard=True) if os.getpid() == pid else None)
    _groups_told.clear()
    tell(f"member {distributed.get_rank()} {_servers[pid]} {int(time.time() * 1e6)}")
    tell_groups(distributed)


def tell_groups(distributed: "Any") -> None:
    if _servers.get(os.getpid(), -1) < 0:
        return
    for group, name in list(distributed._world.pg_names.items()):
        if name not in _groups_told:
            _groups_told.add(name)
            tell(f"group {name} {group.size()}")

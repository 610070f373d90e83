"""What the hook does to a framework's modules once the program has imported them.

Some of this is private API. A patch that no longer fits raises, and the hook then leaves it out.
"""

import functools
import os
import sys
import time

from _tpurun_wire import tell, witness_sigterm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def _watch(owner: "Any", name: str, before: str = "entered", after: str = "left") -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def watched(*args: "Any", **kwargs: "Any") -> "Any":
        tell(before)
        try:
            return original(*args, **kwargs)
        finally:
            tell(after)
            if after == "left":
                witness_sigterm()  # JAX and TensorFlow set their handlers in native code, as they meet.

    setattr(owner, name, watched)


def watch_mesh(module: "Any") -> None:
    for name in ("rendezvous", "xla_rendezvous", "mesh_reduce"):
        if callable(getattr(module, name, None)):
            _watch(module, name, "meshing", "meshed")


def _watch_jax(distributed: "Any") -> None:
    _watch(distributed, "initialize")
    _watch(distributed.State, "shutdown", "deaf", "hearing")


def _patch_torch(torch: "Any") -> None:
    """A model may be saved anywhere, and through a writer that Python never sees."""
    tell("torch")
    original = torch.save

    @functools.wraps(original)
    def save(obj: "Any", f: "Any", *args: "Any", **kwargs: "Any") -> None:
        path = f if isinstance(f, (str, os.PathLike)) else getattr(f, "name", None)
        if "_tpurun_absent" in sys.modules:
            sys.modules["_tpurun_absent"].take_over(f)
        try:
            original(obj, f, *args, **kwargs)
        except BaseException:
            _tell_stump(f, path)
            raise
        if isinstance(path, (str, os.PathLike)):
            tell(f"saved {os.path.realpath(path)}")

    torch.save = torch.serialization.save = save
    _watch_first_step(torch.autograd)


def _watch_first_step(autograd: "Any") -> None:
    """Every backward pass calls this function, and nothing else knows it."""
    original = autograd._make_grads

    def first(*args: "Any", **kwargs: "Any") -> "Any":
        autograd._make_grads = original
        tell("stepped")
        return original(*args, **kwargs)

    autograd._make_grads = first


def _tell_stump(file: "Any", path: "Any") -> None:
    try:
        if file is not path:
            file.flush()
        status = os.stat(path)
        tell(f"stump {status.st_size} {status.st_mtime_ns} {os.path.realpath(path)}")
    except Exception:
        pass


_saves_under_way = 0


def _watch_whole_save(owner: "Any", name: str) -> None:
    """Once such a call has returned on every rank, the save is whole. One may be made inside another."""
    original = getattr(owner, name)

    def tell_now(verb: str) -> None:
        if _saves_under_way == 0:
            now = int(time.time() * 1e9)
            tell(f"{verb} {os.environ.get('RANK', 0)} {os.environ.get('WORLD_SIZE', 1)} {now}")

    @functools.wraps(original)
    def watched(*args: "Any", **kwargs: "Any") -> "Any":
        global _saves_under_way
        tell_now("saving")
        _saves_under_way += 1
        try:
            result = original(*args, **kwargs)
        finally:
            _saves_under_way -= 1
        tell_now("whole")
        return result

    setattr(owner, name, watched)


def _watch_orbax(orbax: "Any") -> None:
    """Its primary host merges the other processes' files from its own disk."""

    def follow(kind: "Any") -> None:
        original = kind.save

        @functools.wraps(original)
        def save(self: "Any", directory: "Any", *args: "Any", **kwargs: "Any") -> "Any":
            is_of_all = getattr(self, "_active_processes", None) is None
            has_primary = getattr(self, "_primary_host", None) is not None
            if is_of_all and has_primary and sys.modules["jax"].process_count() > 1:
                tell(f"orbax {os.path.realpath(str(directory))}")
            return original(self, directory, *args, **kwargs)

        kind.save = save

    follow(orbax.Checkpointer)
    follow(orbax.AsyncCheckpointer)


def _watch_recorder(distributed: "Any") -> None:
    def attempt(name: str, *args: "Any") -> None:
        try:
            getattr(__import__("_tpurun_recorder"), name)(*args)
        except Exception:
            pass

    def follow(name: str, afterwards: str) -> None:
        original = getattr(distributed, name)

        @functools.wraps(original)
        def followed(*args: "Any", **kwargs: "Any") -> "Any":
            attempt("prepare")
            result = original(*args, **kwargs)
            attempt(afterwards, distributed)
            return result

        setattr(distributed, name, followed)

    follow("init_process_group", "join")
    for maker in ("_new_group_with_tag", "split_group"):
        if hasattr(distributed, maker):
            follow(maker, "tell_groups")


def _lengthen_shutdown(api: "Any") -> None:
    """Before PyTorch 2.12, torchrun does not read this variable itself."""
    seconds = os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "")
    if seconds.isdigit() and api.PContext.close.__defaults__ == (None, 30):
        api.PContext.close.__defaults__ = (None, int(seconds))


def _supply_master_address(distributed: "Any") -> None:
    """On a TPU the address is withheld for the sake of xla://. TorchTPU and Gloo need it."""
    original = distributed.init_process_group

    @functools.wraps(original)
    def supplied(backend: "Any" = None, init_method: "Any" = None, *args: "Any", **kwargs: "Any") -> "Any":
        if init_method in (None, "env://") and "MASTER_PORT" in os.environ:
            os.environ.setdefault("MASTER_ADDR", os.environ.get("TPURUN_MASTER_ADDR", "localhost"))
        return original(backend, init_method, *args, **kwargs)

    distributed.init_process_group = supplied


def _prefer_tqdm(connector: "Any") -> None:
    """Lightning's other bar, rich's, shows nothing where stdout is a pipe."""
    if not os.isatty(1):
        connector.RichProgressBar = connector.TQDMProgressBar


def _await_store(rendezvous: "Any") -> None:
    """A rank that is refused by rank 0 sleeps for up to a second, and warm ranks all come at the same moment."""
    original = rendezvous._create_c10d_store
    socket, time = __import__("socket"), __import__("time")

    @functools.wraps(original)
    def create(hostname: str, port: int, rank: int, *args: "Any", **kwargs: "Any") -> "Any":
        end = time.monotonic() + 3
        while rank != 0 and time.monotonic() < end:
            try:
                socket.create_connection((hostname, port), 1).close()
                break
            except OSError:
                time.sleep(0.01)
        return original(hostname, port, rank, *args, **kwargs)

    rendezvous._create_c10d_store = create


def _patch_torch_distributed(distributed: "Any") -> None:
    def create(*args: "Any") -> "Any":
        return __import__("tpurun.torch_backend").torch_backend.create(*args)

    _watch(distributed, "init_process_group")
    _watch_recorder(distributed)
    # Asking for it by name would count as an import's read, and then no spare could start warm.
    if "MASTER_ADDR" not in list(os.environ):
        _supply_master_address(distributed)
    distributed.Backend.register_backend("tpurun", create, extended_api=True, devices=["cpu"])
    if "_tpurun_standby" in sys.modules:
        _await_store(sys.modules["torch.distributed.rendezvous"])


def _add_jax_cluster(clusters: "Any") -> None:
    """This is what lets a bare jax.distributed.initialize() work."""
    order = os.environ.get("TPURUN_JAX")
    if not order:
        return
    # They are read when JAX asks, since a standby imports it before its rank and the port are known.
    env = os.environ
    answers = {
        "is_env_present": lambda: True,
        "get_coordinator_address": lambda: (
            env.get("JAX_COORDINATOR_ADDRESS") or env["TPURUN_JAX_COORDINATOR"]
        ),
        "get_process_count": lambda: int(env["TPURUN_WORLD_SIZE"]),
        "get_process_id": lambda: int(env["TPURUN_RANK"]),
        "get_local_process_id": lambda: (
            None if env["TPURUN_LOCAL_WORLD_SIZE"] == "1" else int(env["TPURUN_LOCAL_RANK"])
        ),
    }
    methods: "dict[str, Any]" = {
        name: staticmethod(lambda *_, answer=answer, **__: answer()) for name, answer in answers.items()
    }
    # Subclassing registers it, behind the others; but Slurm's variables, say, are not about this job.
    type("TpurunCluster", (clusters.ClusterEnv,), dict(methods, name="tpurun"))
    if order == "first":
        known = clusters.ClusterEnv._cluster_types
        known.insert(0, known.pop())


def _patch_jax_bridge(bridge: "Any") -> None:
    original = bridge.backends
    told = False

    @functools.wraps(original)
    def backends() -> "Any":
        nonlocal told
        found = original()
        chosen = getattr(bridge, "_default_backend", None)
        if chosen is not None and not told:
            told = True
            tell(f"backend {chosen.platform} {chosen.process_index()}")
        return found

    bridge.backends = backends
    _route_jax_collectives()


def _route_jax_collectives() -> None:
    """JAX ignores GLOO_SOCKET_IFNAME, and listens on its host name's address even if that is 127.0.1.1."""
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")[0]
    if not interface or not os.environ.get("TPURUN_JAX"):
        return
    library: Any = sys.modules["jax._src.lib"]
    native = getattr(library, "_jax", None) or library.xla_client._xla
    original = native.make_gloo_tcp_collectives

    def make_gloo_tcp_collectives(*args: "Any", **kwargs: "Any") -> "Any":
        if len(args) <= 1 and not kwargs.get("hostname") and not kwargs.get("interface"):
            kwargs["interface"] = interface
        return original(*args, **kwargs)

    native.make_gloo_tcp_collectives = make_gloo_tcp_collectives


def _watch_children(_launcher: "Any") -> None:
    """A launcher exits with 1 whatever became of its rank. A rank is a child that is told that it is one."""
    popen: Any = __import__("subprocess").Popen
    if hasattr(popen, "_tpurun_rank"):
        return
    begin, end = popen.__init__, popen._handle_exitstatus

    @functools.wraps(begin)
    def init(self: "Any", *args: "Any", **kwargs: "Any") -> None:
        env = kwargs.get("env") or os.environ
        if any(name in env and env[name] != os.environ.get(name) for name in ("RANK", "ACCELERATE_USE_CPU")):
            self._tpurun_rank = env.get("RANK", "0")
        begin(self, *args, **kwargs)

    def handle_exitstatus(self: "Any", *args: "Any", **kwargs: "Any") -> None:
        end(self, *args, **kwargs)
        if self.returncode and self._tpurun_rank is not None:
            tell(f"child {self.pid} {self._tpurun_rank} {self.returncode}")

    popen._tpurun_rank = None
    popen.__init__, popen._handle_exitstatus = init, handle_exitstatus


def _watch_torchrun(launcher: "Any") -> None:
    _watch_children(launcher)
    original = launcher.launch_agent

    @functools.wraps(original)
    def launch_agent(*args: "Any", **kwargs: "Any") -> "Any":
        if "--standalone" in sys.argv:
            tell("standalone")
        return original(*args, **kwargs)

    launcher.launch_agent = launch_agent


PATCHES: "dict[str, Callable[[Any], None]]" = {
    "torch": _patch_torch,
    "torch.distributed.distributed_c10d": _patch_torch_distributed,
    "torch.distributed.launcher.api": _watch_torchrun,
    "accelerate.commands.launch": _watch_children,
    "deepspeed.launcher": _watch_children,
    "lightning.pytorch.trainer.connectors.callback_connector": _prefer_tqdm,
    "pytorch_lightning.trainer.connectors.callback_connector": _prefer_tqdm,
    "torch.distributed.elastic.multiprocessing.api": _lengthen_shutdown,
    "transformers.trainer": lambda module: _watch_whole_save(module.Trainer, "_save_checkpoint"),
    "accelerate.accelerator": lambda module: _watch_whole_save(module.Accelerator, "save_state"),
    "lightning.pytorch.trainer.trainer": lambda module: _watch_whole_save(module.Trainer, "save_checkpoint"),
    "pytorch_lightning.trainer.trainer": lambda module: _watch_whole_save(module.Trainer, "save_checkpoint"),
    "deepspeed.runtime.engine": lambda module: _watch_whole_save(module.DeepSpeedEngine, "save_checkpoint"),
    "orbax.checkpoint": _watch_orbax,
    "torch_xla": lambda _module: tell("mesh"),
    "jax._src.clusters": _add_jax_cluster,
    "jax._src.distributed": _watch_jax,
    "jax._src.xla_bridge": _patch_jax_bridge,
    "tensorflow.python.distribute.collective_all_reduce_strategy": lambda module: _watch(
        module.CollectiveAllReduceExtended, "_initialize_multi_worker"
    ),
}

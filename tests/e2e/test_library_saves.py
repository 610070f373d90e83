"""Real libraries, each killed in the middle of a save, and a real power cut."""

import contextlib
import fcntl
import os
import re
import struct
import subprocess

import pytest

from support import savers
from support.namespace_bed import UID
from support.programs import python
from support.saving import SAFETY, events, saving_job
from support.tools import path_with, skip
from support.waiting import wait_until

# In the first attempt, rank 0 is killed as it opens one file of the second save.
KILLING = """
import runpy
ATTEMPT = int(os.environ["TPURUN_ATTEMPT"])
def kill_at(event, arguments):
    is_write = event == "open" and "w" in str(arguments[1]) or event == "os.rename"
    if is_write and ATTEMPT == RANK == 0 and FATAL in str(arguments[:2]) and not busy:
        busy.append(1); await_listed([COPIED.encode()]); os.kill(os.getpid(), 9)
busy = []
sys.addaudithook(kill_at)
runpy.run_path(sys.argv[1], run_name="__main__")
"""
# Accelerate only offers FSDP on accelerators, though PyTorch has it for CPUs too.
FSDP = """
import accelerate, runpy, torch, transformers
begin = accelerate.state.AcceleratorState.__init__
def begin_with_fsdp(self, *arguments, fsdp_plugin=None, **keys):
    begin(self, *arguments, fsdp_plugin=fsdp_plugin, **keys)
    if fsdp_plugin: self.distributed_type, self.fsdp_plugin = accelerate.DistributedType.FSDP, fsdp_plugin
accelerate.state.AcceleratorState.__init__ = begin_with_fsdp
source = open("trainer.py").read().replace('trainer.save_model("out")', "").replace(
    "report_to", 'fsdp=True, fsdp_config={"version": 2, "state_dict_type": "SHARDED_STATE_DICT"}, report_to')
exec(source.replace("model.parameters()", "each.full_tensor() for each in model.parameters()"))
"""
LIGHTNING = """
import hashlib, lightning, torch
class Model(lightning.LightningModule):
    def __init__(self): super().__init__(); torch.manual_seed(0); self.layer = torch.nn.Linear(4, 1)
    def training_step(self, rows): return self.layer(rows).square().mean()
    def configure_optimizers(self): return torch.optim.Adam(self.parameters(), 0.1)
saving = lightning.pytorch.callbacks.ModelCheckpoint("ckpt", save_last=True, enable_version_counter=False)
trainer = lightning.Trainer(max_epochs=3, callbacks=saving, logger=False, enable_progress_bar=False, accelerator="cpu", strategy="ddp", num_nodes=2, devices=1)
model = Model()
last = "ckpt/last.ckpt" if os.path.exists("ckpt/last.ckpt") else None
print("starting from", last and torch.load(last)["global_step"])
trainer.fit(model, torch.utils.data.DataLoader(torch.arange(80.0).view(20, 4)), ckpt_path=last)
print("weights", hashlib.sha256(model.layer.weight.detach().numpy().tobytes()).hexdigest()[:16])
"""


@pytest.mark.parametrize(
    ("script", "copied", "fatal", "resumed"),
    [
        ("trainer.py", "checkpoint-10/trainer_state", "checkpoint-20/trainer_state", "ckpt/checkpoint-10"),
        ("fsdp.py", "checkpoint-10/trainer_state", "checkpoint-20/optimizer_0", "ckpt/checkpoint-10"),
        ("sharded.py", "step-10/.metadata", "step-20/.metadata", "step 10"),
        ("lit.py", "last.ckpt", "epoch=1", "10"),
    ],
)
def test_a_real_library_is_killed_in_the_middle_of_a_save(network, script, copied, fatal, resumed):
    bed = network(2)
    bed.extra_environment = {"PATH": bed.path(path_with("lightning"))}
    bed.copy_example("overnight")
    python(bed, FSDP, "fsdp.py")
    python(bed, LIGHTNING, "lit.py")
    python(bed, f"FATAL, COPIED = {fatal!r}, {copied!r}" + SAFETY + KILLING, "killing.py")
    flags = ["--set", "nodes=[h1, h2]", "--set", "spares=[]", "--set", "outputs=[]"]
    calm = bed.run(
        "fit.yaml", *flags, "--set=name=calm", "--set=restart=0", "--", f"python3 {script}"
    ).expect(0)
    run = bed.run("fit.yaml", *flags, "--", f"python3 killing.py {script}").expect(0)
    assert re.findall(r"\[1 h2\] starting from (.*)", run.out)[1] == resumed
    assert set(re.findall(r"weights (\w+)", run.out)) == {re.search(r"weights (\w+)", calm.out)[1]}
    assert "library" in [event["rests_on"] for event in events(run, "checkpoint")]


ORBAX = """
import jax, numpy as np, orbax.checkpoint as ocp
jax.config.update("jax_cpu_collectives_implementation", "gloo"); jax.distributed.initialize()
sharding = jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.sharding.PartitionSpec("x"))
def weights(step): return {"w": jax.make_array_from_callback((4,), sharding, lambda _: np.full(2, step))}
manager = ocp.CheckpointManager(os.path.abspath("ckpt"), options=ocp.CheckpointManagerOptions(max_to_keep=2))
first = manager.latest_step() or 0
if first: say(f"from {first} with {manager.restore(first, args=ocp.args.StandardRestore(weights(0)))['w'].addressable_data(0)}")
def kill_at(event, arguments):
    if event == "os.rename" and not first and str(arguments[1]).endswith("ckpt/2"): os.kill(os.getpid(), 9)
sys.addaudithook(kill_at)
for step in range(first + 1, 4): manager.save(step, args=ocp.args.StandardSave(weights(step))); manager.wait_until_finished()
"""


@pytest.mark.parametrize("shared_home", [True, False])
def test_orbax_resumes_on_a_shared_disk_and_is_stopped_without_one(network, shared_home):
    bed = network(2, shared_home=shared_home)
    keys = {"env": {"PATH": path_with("orbax")}, "setup": "mkdir -p ckpt", "timeouts": {"kill": "1s"}}
    saving_job(bed, ORBAX, **keys)
    run = bed.run("fit.yaml")
    if shared_home:
        assert run.expect(0).out.count("from 1 with [1 1]") == 2
    else:
        assert "a shared disk or a bucket" in run.expect(1).cause["hint"] and run.report["attempts"] == 1


@contextlib.contextmanager
def own_disk(bed, host, folder):
    """Gives a function that cuts the disk's power, and mounts it again."""
    image = bed.root / f"{host}.img"
    if not os.path.exists("/dev/loop-control"):
        skip("needs loop devices")
    subprocess.run(
        ["mkfs.ext4", "-q", "-E", f"root_owner={UID}:{UID}", image, "32M"], check=True, capture_output=True
    )
    mount = f"mkdir -p {folder}; mount -o loop,commit=600 {image} {folder}"
    bed.as_root(host, mount)

    def cut_power():
        shut_down_without_flushing = 0x8004587D, struct.pack("I", 2)
        disk = os.open(bed.root_of(host) + folder, os.O_RDONLY)
        fcntl.ioctl(disk, *shut_down_without_flushing)
        os.close(disk)

    yield cut_power, lambda: bed.as_root(host, f"umount {folder}; {mount}")


def test_what_is_safe_or_fetched_outlasts_a_power_cut(network):
    bed = network(1)
    source = "resume(); os.path.exists(f'{WORK}/go') and sys.exit(save()); save_safely(1); open('ckpt/DONE', 'w'); forever()"
    keys = {"checkpoints": {"path": "ckpt", "marker": "DONE"}, "restart": None}
    saving_job(bed, source, outputs={"path": "model.bin", "to": "disk"}, **keys)
    with (
        own_disk(bed, "h1", "/home/tester/tpurun") as (cut_host, mount_host),
        own_disk(bed, "h0", f"{bed.work}/disk") as (cut_here, mount_here),
    ):
        run = bed.start("fit.yaml").wait_for("from 0")
        wait_until(lambda: any(event["safe"] for event in events(run, "checkpoint")), "a safe checkpoint")
        cut_host()
        for process in bed.processes(host="h1"):
            process.kill()
        run.wait(clean=False)
        bed.wait_until_clean()
        mount_host()
        bed.write("go", "")
        bed.as_root("h1", "rm -f /home/tester/tpurun/fit/job.py")
        assert "from 1" in bed.run("fit.yaml").expect(0).out
        cut_here()
        mount_here()
        assert bed.as_root("h0", "cat disk/model.bin") == "weights"


@pytest.mark.parametrize("seed", range(4))
def test_a_seeded_saver_does_as_well_as_on_a_shared_disk(network, seed):
    savers.trial(seed)  # It holds the assertions.

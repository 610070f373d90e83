"""How much of a real job's time goes to faults, beside torchrun."""

import contextlib
import os
import re
import statistics
import time

from support.namespace_bed import NamespaceBed
from support.saving import causes, saving_job
from support.standbys import await_standbys, is_waiting
from support.table import print_table
from support.tools import path_with
from support.waiting import wait_until

# Both launchers get this long to notice a hung rank or a lost host.
PATIENCE = 6
STEP, BETWEEN_FAULTS, LONGEST_RECOVERY = 0.1, 60, 120
ROUNDS = int(os.environ.get("ROUNDS", "1"))
FAULTS = ["killed rank", "hung rank", "lost host"]

# The sleep stands for an accelerator's work.
AFTER_STEP = f"""
work, folder = sys.argv[1:]
log = open(work + "/steps", "a", buffering=1)
def after_step(step):
    time.sleep({STEP})
    if os.environ["RANK"] == "0": log.write(f"{{time.time()}} {{step}} {{os.getpid()}}\\n")
    if os.environ["RANK"] == "1" and os.path.exists(work + "/hang"): os.remove(work + "/hang"); time.sleep(1000)
"""
DDP = f"""
import datetime, os, sys, time, torch, torch.distributed as dist
{AFTER_STEP}
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=int(os.environ.get("GROUP_TIMEOUT", 1800))))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
optimizer, step = torch.optim.SGD(model.parameters(), lr=0.01), 0
if os.path.exists(folder + "/last.pt"):
    step, state = torch.load(folder + "/last.pt"); model.load_state_dict(state)
while True:
    step += 1
    optimizer.zero_grad(); model(torch.randn(8, 256)).square().mean().backward(); optimizer.step()
    after_step(step)
    if step % 20 == 0 and dist.get_rank() == 0:
        os.makedirs(folder, exist_ok=True)
        torch.save((step, model.state_dict()), folder + "/last.tmp"); os.rename(folder + "/last.tmp", folder + "/last.pt")
"""
TRAINER = f"""
import os, sys, time, torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint
{AFTER_STEP}
class Steps(TrainerCallback):
    def on_step_end(self, arguments, state, control, **_): after_step(state.global_step)
model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=1, n_head=2))
rows = [dict(input_ids=row, labels=row) for row in torch.randint(64, (2048, 16))]
arguments = TrainingArguments(
    folder, max_steps=10**6, save_steps=20, save_total_limit=2, use_cpu=True, ddp_backend="gloo", report_to="none")
last = get_last_checkpoint(folder) if os.path.isdir(folder) else None
Trainer(model, arguments, train_dataset=rows, callbacks=[Steps()]).train(resume_from_checkpoint=last)
"""


class Tpurun:
    """Detached, and with its watcher ended."""

    def __init__(self, bed, count, path):
        self.bed = bed
        run = bed.start_job(
            f"python3 {bed.work}/train.py {bed.work} ckpt",
            "-d",
            nodes=bed.hosts[:count],
            spares=bed.hosts[count:],
            workdir="~",
            checkpoints="ckpt",
            restart=100,
            env={"PATH": path, "ACCELERATE_TORCH_DEVICE": "cpu"},
            # A host is given up three heartbeats after `timeouts.host`, and each takes an eighth of that.
            timeouts={"host": f"{PATIENCE * 8000 // 11}ms", "stall": f"{PATIENCE}s"},
        )
        run.wait(clean=False).expect(0)
        bed.end_watchers()

    def replace_host(self):
        """It brings in a spare by itself."""

    def settle(self):
        found = await_standbys(self.bed, len(self.bed.hosts), but=workers(self.bed))
        wait_until(lambda: all(map(is_waiting, found)), "their imports", LONGEST_RECOVERY)


class Torchrun:
    """The rendezvous is on a host that is never lost.

    A spare only starts when it is needed. Spares that wait in the rendezvous take turns with the members
    after a fault, and each turn restarts the workers.
    """

    def __init__(self, bed, count, path):
        conf = "keep_alive_interval=2,keep_alive_max_attempt=3,join_timeout=3600"
        flags = f"--nnodes {count} --max-restarts 100 --rdzv-backend c10d --rdzv-endpoint h1:29400 --rdzv-conf {conf}"
        # Without the last variable, a restarted group reads the addresses of the one before it.
        env = f"PATH={path} GROUP_TIMEOUT={PATIENCE} ACCELERATE_TORCH_DEVICE=cpu TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"
        self.command = f"cd {bed.work}; {env} torchrun {flags} train.py {bed.work} {bed.work}/ckpt"
        self.bed, self.unused = bed, iter(bed.hosts)
        for _ in range(count):
            self.replace_host()

    def replace_host(self):
        self.bed.spawn("ssh", next(self.unused), self.command)

    def settle(self):
        """It prepares nothing."""


def steps(bed):
    path = bed.work / "steps"
    rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [(float(at), int(step), pid) for at, step, pid in rows]


def workers(bed):
    return [each for each in bed.processes() if each.has_open(bed.work / "steps")]


def recover(bed, launcher, fault):
    """The seconds from the fault to the next step."""
    worker = max((each for each in workers(bed) if each.host != "h1"), key=lambda each: each.pid)
    pids, struck = {pid for _, _, pid in steps(bed)}, time.time()
    if fault == "killed rank":
        worker.kill()
    elif fault == "hung rank":
        bed.write("hang", "")
    else:
        bed.crash(worker.host)
        launcher.replace_host()
    again = wait_until(
        lambda: [at for at, _, pid in steps(bed) if pid not in pids], "a step", LONGEST_RECOVERY
    )
    return again[0] - struck


@contextlib.contextmanager
def training(kind, script, count, spares=0):
    with contextlib.closing(NamespaceBed(count + spares)) as bed:
        bed.write("train.py", script)
        launcher = kind(bed, count, path_with("transformers"))
        wait_until(lambda: len(steps(bed)) > 50, "training", LONGEST_RECOVERY)
        yield bed, launcher


def killed_ranks():
    rows = []
    for name, script in {"DDP": DDP, "Trainer": TRAINER}.items():
        medians = []
        for kind in (Tpurun, Torchrun):
            times = []
            with training(kind, script, 2) as (bed, launcher):
                for _ in range(3):
                    launcher.settle()
                    # Between two saves, since torchrun would not survive a torn one.
                    wait_until(lambda bed=bed: 5 < steps(bed)[-1][1] % 20 < 15, "a step")
                    times.append(recover(bed, launcher, "killed rank"))
            medians.append(statistics.median(times))
        rows.append([name, *(f"{each:.2f} s" for each in medians), f"{medians[1] / medians[0]:.1f}"])
    print_table(
        "From a killed rank to the next step", ["job", "tpurun", "torchrun", "ratio (target 5)"], rows
    )


def night(kind):
    times = {fault: [] for fault in FAULTS}
    with training(kind, DDP, 3, ROUNDS) as (bed, launcher):
        launcher.settle()
        for fault in FAULTS * ROUNDS:
            next_fault = time.time() + BETWEEN_FAULTS
            times[fault].append(recover(bed, launcher, fault))
            time.sleep(max(next_fault - time.time(), 5))
    beyond = sum(map(sum, times.values())) - 2 * ROUNDS * PATIENCE
    columns = (", ".join(f"{each:.1f} s" for each in times[fault]) for fault in FAULTS)
    return [kind.__name__.lower(), *columns, f"{beyond:.1f} s"]


def nights():
    columns = ["launcher", *FAULTS, "in all, beyond the timeouts"]
    print_table("From a fault to the next step", columns, [night(Tpurun), night(Torchrun)])


COMPILING = """
import jax, jax.numpy as jnp
misses = []
jax.monitoring.register_event_listener(lambda event, **_: misses.append(1) if event.endswith("cache_misses") else None)
def deep(x, layers):
    for layer in range(layers): x = jnp.tanh(x @ x.T + layer).sum(0) * jnp.cumsum(x, 1)
    return x.sum()
began = time.time()
jax.jit(jax.grad(deep), static_argnums=1)(jnp.ones((32, 32)), 380).block_until_ready()
say(f"attempt {ATTEMPT} took {time.time() - began:.1f} s and stored {len(misses)} programs")
ATTEMPT or forever()
"""


def compiling():
    with contextlib.closing(NamespaceBed(2)) as bed:
        saving_job(bed, COMPILING, nodes="h1", spares="h2", checkpoints=None, env={"PATH": path_with("jax")})
        run = bed.start("fit.yaml").wait_for("attempt 0 took")
        time.sleep(2)
        bed.crash("h1")
        assert causes(run.wait().expect(0).report) == [("host-lost", "h1")]
        rows = re.findall(r"(h\d)\] attempt \d took (.*) and stored (\d+)", run.out)
    print_table("A JAX job is restarted on a spare", ["host", "to its first step", "programs compiled"], rows)


def main():
    killed_ranks()
    nights()
    compiling()

"""A job that saves all the time meets two real faults at seeded moments, and must still learn the right weights."""

import contextlib
import random
import signal
import time

from support.namespace_bed import NamespaceBed
from support.saving import EXCLUSIVE, saving_job
from support.waiting import wait_until

RANKS, STEPS = 3, 120
# Each rank's weight depends on every earlier step of every rank, so any torn or mixed save shows in the end.
TRAINING = f"""
import array
def path_of(step, rank=RANK): return f"ckpt/rank{{rank}}.pt" if IN_PLACE else f"ckpt/step-{{step}}/rank{{rank}}.pt"
last = max((int(name[5:]) for name in os.listdir("ckpt") if "step" in name), default=0) if os.path.isdir("ckpt") else 0
first, weight = 0, RANK
saves = [open(path).read() if os.path.exists(path) else "" for path in (path_of(last, rank) for rank in range(WORLD))]
# Nothing tells a torn first save from a whole one, on a shared disk either. Every later one is trusted.
if all(each.endswith("end") for each in saves) or any(each and not each.startswith("5 ") for each in saves):
    first, weight, end = open(path_of(last)).read().split()
    first, weight = int(first), int(weight)
if b"TPURUN_STANDBY" in open("/proc/self/environ", "rb").read(): mark(f"warm-{{RANK}}-{{ATTEMPT}}")
tpurun.barrier(); mark(f"training-{{ATTEMPT}}")
for step in range(first + 1, {STEPS} + 1):
    total = array.array("q", [weight]); tpurun.all_reduce(total)
    weight = (weight * 31 + total[0] + step) % 1000003
    if step % 5 == 0:
        os.makedirs(os.path.dirname(path_of(step)), exist_ok=True)
        with open(path_of(step), "w") as file:
            file.write(f"{{step}} {{weight}}"); file.flush(); time.sleep(0.02 * (RANK + 1)); file.write(" end")
        tpurun.barrier()
        if RANK == 0: shutil.rmtree(f"ckpt/step-{{step - 10}}", ignore_errors=True)
    time.sleep(0.04)
gate(); tpurun.barrier()
say(f"weight {{RANK}} {{weight}}")
"""
TIMEOUTS = {"host": "5s", "connect": "5s", "kill": "1s", "stall": "8s"}


def right_weights():
    weights = list(range(RANKS))
    for step in range(1, STEPS + 1):
        weights = [(weight * 31 + sum(weights) + step) % 1000003 for weight in weights]
    return weights


def killed_rank(bed, worker):
    worker.kill()


def stopped_rank(bed, worker):
    worker.kill(signal.SIGSTOP)


def killed_agent(bed, worker):
    for agent in bed.processes("tpurun-agent", worker.host):
        agent.kill()


def crashed_host(bed, worker):
    bed.crash(worker.host)


def host_cut_off(bed, worker):
    bed.cut(worker.host)
    return worker.host


FAULTS = [killed_rank, stopped_rank, killed_agent, crashed_host, host_cut_off]


def faults_of(seed):
    return [FAULTS[seed % len(FAULTS)], FAULTS[seed // len(FAULTS) % len(FAULTS)]]


def worker_of(bed, rank, attempt):
    """By its lock, since the first variables of a warm worker are its standby's."""
    lock = bed.work / f"lock-{rank}-{attempt}"
    return wait_until(
        lambda: [each for each in bed.processes("python3") if each.has_open(lock)], "the worker"
    )[0]


def trial(seed):
    """Two runs in three are detached, with the workstation off. Fails an assertion unless all is right.

    Returns how many of the restarted workers were warm.
    """
    dice = random.Random(seed)
    is_detached = seed % 3 != 0
    with contextlib.closing(NamespaceBed(RANKS + 2)) as bed:
        source = f"IN_PLACE = {dice.random() < 0.5}" + EXCLUSIVE + TRAINING
        saving_job(bed, source, nodes=bed.hosts[:RANKS], spares=bed.hosts[RANKS:], timeouts=TIMEOUTS)
        bed.write("code/job.py", "import numpy\n" + (bed.work / "code/job.py").read_text())
        run = bed.start("fit.yaml", *["-d"] * is_detached)
        if is_detached:
            run.wait(clean=False).expect(0)
            bed.end_watchers()
        cut_off = []
        for attempt, fault in enumerate(faults_of(seed)):
            bed.await_file(f"training-{attempt}")
            time.sleep(dice.uniform(0, 5))
            cut_off.append(fault(bed, worker_of(bed, dice.randrange(RANKS), attempt)))
        bed.await_file("lock-0-2")
        for host in filter(None, cut_off):
            bed.heal(host)
        bed.write("go", "")
        ended = bed.start("attach") if is_detached else run
        ended.wait(clean=False).expect(0)
        assert all(f"weight {rank} {weight}\n" in ended.out for rank, weight in enumerate(right_weights())), (
            repr(ended)
        )
        assert run.report["attempts"] == 3 and not (bed.work / "overlap").exists(), repr(ended)
        bed.wait_until_clean()
        return len(list(bed.work.glob("warm-*")))

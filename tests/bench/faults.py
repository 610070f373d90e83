"""A random rank of a real job on 3 hosts fails at a random step: is it named, and how soon?"""

import contextlib
import os
import random
import re
import statistics
import time

from support.namespace_bed import NamespaceBed
from support.programs import python
from support.table import print_table
from support.tools import path_with
from support.waiting import wait_until

COLLECTIVES = {
    "torch": """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
def step(): dist.all_reduce(torch.ones(1000))
""",
    "jax": """
import jax, jax.numpy as jnp
from jax.experimental import multihost_utils
jax.distributed.initialize()
def step(): multihost_utils.process_allgather(jnp.ones(1000))
""",
    "tensorflow": """
import tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
def step(): strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("SUM", tf.ones(1000))).numpy()
""",
}
FAULTS = {
    "SIGSEGV": "os.kill(os.getpid(), 11)",
    "SIGKILL": "os.kill(os.getpid(), 9)",
    "exception": "raise ValueError('bad batch')",
    "early exit": "sys.exit(0)",
}
# The verdict, or the notice that stands in for it while a JAX rank waits at its exit barrier.
NAMED = re.compile(r"^tpurun: (failed after [^:]*: )?rank (\d+) on \w+ (?(1)|left early)", re.M)


def trial(bed, framework, fault, dice):
    rank, step = dice.randrange(3), dice.randrange(1, 50)
    loop = f"""
for i in range(10**9):
    if (RANK, i) == ({rank}, {step}):
        say(f"fault at {{time.time()}}"); {FAULTS[fault]}
    step()
"""
    command = python(bed, COLLECTIVES[framework] + loop)
    run = bed.start_job(command, env={"PATH": path_with(framework)})
    run.wait_for("fault at")
    named = wait_until(lambda: NAMED.search(run.err), lambda: repr(run))
    fault_at = float(re.search(r"fault at (\S+)", run.out)[1])
    delay = time.time() - fault_at
    if not named[1]:
        for process in bed.processes("python3"):
            process.kill()
    run.wait()
    return int(named[2]) == rank, delay, time.time() - fault_at if named[1] else None


def main():
    trials = int(os.environ.get("TRIALS", "100"))
    cases = [(framework, fault) for fault in FAULTS for framework in COLLECTIVES]
    results = {case: [] for case in cases}
    with contextlib.closing(NamespaceBed(3)) as bed:
        for seed in range(trials):
            case = cases[seed % len(cases)]
            results[case].append(trial(bed, *case, random.Random(seed)))
            print(seed, *case, *results[case][-1], flush=True)
    rows = []
    for case, outcomes in sorted(results.items()):
        if outcomes:
            right, delays, exits = zip(*outcomes, strict=True)
            named = [f"{statistics.median(delays):.2f} s", f"{max(delays):.2f} s"]
            rows.append(
                [
                    *case,
                    f"{sum(right)} of {len(right)}",
                    *named,
                    "-" if None in exits else f"{max(exits):.2f} s",
                ]
            )
    header = ["framework", "fault", "right rank", "named, median", "named, slowest", "exited, slowest"]
    print_table("Naming the first cause", header, rows)

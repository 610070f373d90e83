"""Seeded hangs of real jobs on 3 hosts, healthy jobs that only look like them, a slow rank, and the cost of watching."""

import contextlib
import os
import random
import re
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from support.bed import supplies
from support.hangs import HANGS, PROGRAMS, SETUP, environment, named_rank, start_hang, training
from support.namespace_bed import NamespaceBed
from support.programs import python
from support.table import print_table
from support.waiting import wait_until

TRIALS = int(os.environ.get("TRIALS", "100"))
UNEVEN = {
    "a long evaluation": "evaluate(12)",
    "a pause": "time.sleep(6)",
    "a long save": "[open('/tmp/model', 'wb').write(bytes(1 << 20)) and time.sleep(0.1) for _ in range(110)]",
    "a compilation": "[work(0.1) or bytearray(b'x' * (1 << 20)) for _ in range(100)]",
}


def kind_of(seed, kinds):
    return list(kinds)[seed // len(PROGRAMS) % len(kinds)], list(PROGRAMS)[seed % len(PROGRAMS)]


def hang(seed):
    """Whether the right rank is named, and after how many seconds."""
    dice = random.Random(seed)
    (kind, program), rank = kind_of(seed, HANGS), dice.randrange(3)
    with contextlib.closing(NamespaceBed(3)) as bed:
        run = start_hang(bed, program, kind, rank, dice.randrange(2, 100)).wait_for("mishap at")
        with contextlib.suppress(AssertionError):
            wait_until(lambda: named_rank(run) is not None, "a name", 40)
        delay = time.time() - float(re.search(r"mishap at (\S+)", run.out)[1])
        if named_rank(run) != rank or delay > 15:
            print(seed, kind, program, rank, delay, run.err[-1500:], flush=True)
        return named_rank(run) == rank, delay


def healthy(seed):
    """Whether it is stopped or called hung."""
    dice = random.Random(seed)
    kind, program = kind_of(seed, UNEVEN)
    with contextlib.closing(NamespaceBed(3)) as bed:
        command = training(bed, program, UNEVEN[kind], dice.randrange(3), dice.randrange(2, 50), steps=50)
        run = bed.job(
            command, env=environment(program), timeouts={"stall": "8s" if kind != "a pause" else "15s"}
        )
        is_wrong = run.code != 0 or "hang" in run.warnings
        if is_wrong:
            print(seed, kind, program, run.err[-1500:], flush=True)
        return is_wrong


def slow_rank():
    with contextlib.closing(NamespaceBed(3)) as bed:
        command = training(bed, "DDP", pause="0.06 if RANK == 1 else 0.05")
        run = bed.start_job(command, env=environment("DDP")).wait_for("mishap at")
        began = time.time()
        run.wait_for("steadily the last")
        row = [
            f"{time.time() - began:.0f} s",
            re.search(r"(rank \d+) on \w+ is steadily", run.err)[1],
            re.search(r"others (\d+%)", run.err)[1],
        ]
        run.signal(signal.SIGINT).wait()
    print_table("Rank 1 is 20% slower", ["named after", "as", "said to cost"], [row])


STEPS = """
torch.set_num_threads(1); dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Sequential(*(nn.Linear(256, 256) for _ in range(4))))
inputs = torch.randn(1024, 256)
for step in range(550):
    if step == 50: began = time.time()
    model(inputs).sum().backward()
say(f"took {time.time() - began}")
"""


def cost_of_watching():
    """Without its folder on PYTHONPATH there is no hook, and so no recorder."""
    times = {"": [], "PYTHONPATH= ": []}
    with contextlib.closing(NamespaceBed(2)) as bed:
        command = python(bed, SETUP + STEPS)
        for prefix in list(times) * 5:
            run = bed.job(prefix + command, env=environment("DDP")).expect(0)
            times[prefix].append(float(re.search(r"took (\S+)", run.out)[1]))
    watched, unwatched = (statistics.median(each) * 2 for each in times.values())
    spread = max(times["PYTHONPATH= "]) / min(times["PYTHONPATH= "]) - 1
    row = [f"{unwatched:.2f} ms", f"{watched:.2f} ms", f"{watched / unwatched - 1:.1%}", f"{spread:.1%}"]
    print_table("A step of DDP", ["unwatched", "watched", "slower by", "spread of the unwatched runs"], [row])


def main():
    supplies()  # Once, before the threads ask.
    with ThreadPoolExecutor(2) as pool:
        hangs = list(pool.map(hang, range(TRIALS)))
        rows = []
        for kind in HANGS:
            right, delays = zip(
                *(each for seed, each in enumerate(hangs) if kind_of(seed, HANGS)[0] == kind), strict=True
            )
            rows.append(
                [
                    kind,
                    f"{sum(right)} of {len(right)}",
                    f"{statistics.median(delays):.1f} s",
                    f"{max(delays):.1f} s",
                ]
            )
        print_table("Naming a hang", ["hang", "right rank", "median", "slowest"], rows)
        print_table(
            "Healthy but uneven jobs",
            ["jobs", "stopped or called hung"],
            [[TRIALS, sum(pool.map(healthy, range(TRIALS)))]],
        )
    slow_rank()
    cost_of_watching()

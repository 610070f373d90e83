"""Half an hour of steady output, in which neither memory nor descriptors may grow."""

import contextlib
import os
import signal
import time

from support.namespace_bed import NamespaceBed
from support.programs import python
from support.table import print_table

MINUTES = (1, 10, 20, 30)
MOST_GROWTH_KB = 1000
# It also starts processes and calls tpurun, since each of those leaves a record somewhere.
WORKER = """
    import itertools, subprocess, tpurun
    for step in itertools.count():
        say(f"step {step:<94}")
        if step % 100 == 0:
            tpurun.heartbeat(step)
            subprocess.run(["tpurun-ctl", "barrier"], check=True)
        time.sleep(0.02)
"""


def usage(processes):
    memory = max(int(process.status("VmRSS")) for process in processes)
    # The fewest of several looks, since a call that is under way holds one.
    held = [
        min(time.sleep(0.05) or len(os.listdir(f"/proc/{p.pid}/fd")) for _ in range(10)) for p in processes
    ]
    return memory, max(held)


def main():
    with contextlib.closing(NamespaceBed(4)) as bed:
        run = bed.start_job(python(bed, WORKER), procs_per_node=2).wait_for("step 0 ", 8)
        began = time.monotonic()
        watched = [bed.processes("tpurun", "h0"), [bed.agent(host) for host in bed.hosts]]
        samples = []
        for minute in MINUTES:
            time.sleep(max(began + minute * 60 - time.monotonic(), 0))
            samples.append([usage(processes) for processes in watched])
        run.signal(signal.SIGTERM).wait().expect(143)
        lines = run.out.count("\n")
    rows = [
        [minute, *(cell for kb, held in sample for cell in (f"{kb / 1000:.1f} MB", held))]
        for minute, sample in zip(MINUTES, samples, strict=True)
    ]
    header = ["minute", "tpurun's memory", "its descriptors", "the largest agent's", "its descriptors"]
    print_table(f"A steady job of {lines:,} lines", header, rows)
    return all(
        last[0] - first[0] < MOST_GROWTH_KB and last[1] <= first[1]
        for first, last in zip(samples[0], samples[-1], strict=True)
    )

"""tpurun's own time and memory as the hosts become many."""

import contextlib
import signal
import subprocess
import time

from bench.peers import tpurun
from bench.timing import seconds

from support.bed import BUILD
from support.namespace_bed import NamespaceBed
from support.table import print_table

QUIET_SECONDS = 20
FEW_DESCRIPTORS = ["prlimit", "--nofile=1024:"]


def real_hosts(bed, count):
    hosts = bed.hosts[:count]
    launch = seconds(bed, FEW_DESCRIPTORS + tpurun(hosts, ["true"]))
    run = bed.spawn(*FEW_DESCRIPTORS, *tpurun(hosts, ["echo up; sleep 1000"])).wait_for("] up", count)
    (process,) = bed.processes("tpurun", "h0")
    before = process.cpu_seconds()
    time.sleep(QUIET_SECONDS)
    load = (process.cpu_seconds() - before) / QUIET_SECONDS
    memory = int(process.status("VmHWM")) / 1000
    run.signal(signal.SIGTERM).wait().expect(143)
    return [count, f"{launch:.2f} s", f"{memory:.0f} MB", f"{load:.2%}"]


def main():
    with contextlib.closing(NamespaceBed(200)) as bed:
        seconds(bed, ["tpurun", "--set", "timeouts.connect=5m", *tpurun(bed.hosts, ["true"])[1:]])
        rows = [real_hosts(bed, count) for count in (50, 100, 200)]
    print_table(
        "Real hosts, under a soft `ulimit -n 1024`",
        ["hosts", "`true`", "peak memory", "of a core, when quiet"],
        rows,
    )

    rows = []
    for count in (256, 1024, 4096, 16384):
        cpu, memory = map(float, subprocess.check_output([BUILD / "tests/scale-bench", str(count)]).split())
        rows.append([f"{count:,}", f"{cpu:.2f} s", f"{cpu / count * 1e6:.0f} µs", f"{memory:.0f} MB"])
    print_table("Simulated hosts", ["hosts", "CPU time", "for each host", "peak memory"], rows)

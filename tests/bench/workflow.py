"""Syncing beside rsync, and how soon a restart comes."""

import contextlib
import random
import shutil
import statistics
import time

from support.namespace_bed import NamespaceBed
from support.table import print_table

ROUNDS = 3
SSH = "ssh -o KexAlgorithms=curve25519-sha256"
RSYNC = "for host in {}; do rsync -az -e '" + SSH + "' code/ $host:copy/ & done; wait"


def seconds(run):
    began = time.perf_counter()
    assert run().process.wait() == 0
    return time.perf_counter() - began


def make_tree(bed):
    """10,000 files of 4 kB on average, which compress about as source code does."""
    dice = random.Random(0)
    words = [dice.randbytes(4).hex() for _ in range(300)]
    for i in range(10_000):
        bed.write(f"code/p{i % 20}/m{i % 500}/f{i}.py", " ".join(dice.choices(words, k=dice.randrange(900))))
    bed.write("code/.gitignore", "".join(f"*.junk{i}\nbuild{i}/\n" for i in range(20)))


def main():
    times = {name: [] for name in ["first", "first rsync", "again", "again rsync", "plain", "restart"]}
    with contextlib.closing(NamespaceBed(8)) as bed:
        make_tree(bed)
        bed.job("true").expect(0)
        for _ in range(ROUNDS):
            for host in bed.hosts:
                for folder in ["tpurun", "copy"]:
                    shutil.rmtree(bed.home(host) / folder, ignore_errors=True)
            shutil.rmtree(bed.work / ".state/tpurun/snapshots", ignore_errors=True)
            for name in ["first", "again"]:
                times[name].append(seconds(lambda: bed.start_job("true", sync="code")))
                times[name + " rsync"].append(
                    seconds(lambda: bed.spawn("bash", "-c", RSYNC.format(" ".join(bed.hosts))))
                )
            times["plain"].append(seconds(lambda: bed.start_job("true")))
            crash = "[ $TPURUN_RANK.$TPURUN_ATTEMPT = 7.0 ] || { [ $TPURUN_ATTEMPT = 1 ] || sleep 99; date +%s.%N; exit; }; sleep 0.5; date +%s.%N; kill -SEGV $$"
            stamps = [float(line) for line in bed.job(crash, "--no-prefix", restart=1).expect(0).lines]
            times["restart"].append(max(stamps) - min(stamps))
    median = {name: statistics.median(values) for name, values in times.items()}
    rows = [
        ["a first sync, and `true`", f"{median['first']:.2f} s", f"{median['first rsync']:.2f} s"],
        ["an unchanged tree, and `true`", f"{median['again']:.2f} s", f"{median['again rsync']:.2f} s"],
        ["`true` without a sync", f"{median['plain']:.2f} s", ""],
        ["from a crash to the next attempt's last worker", f"{median['restart']:.2f} s", ""],
    ]
    print_table("Syncing and restarting on 8 hosts", ["work", "tpurun", "parallel rsync"], rows)

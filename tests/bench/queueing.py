"""How soon a queued run follows the one before it, and what a long queue costs."""

import contextlib
import itertools
import re
import statistics
from pathlib import Path

from support.namespace_bed import NamespaceBed
from support.table import print_table
from support.waiting import wait_until

RUNS = 100


def main():
    with contextlib.closing(NamespaceBed(2)) as bed:
        log = bed.write("log", "", 0o666)
        bed.write_spec("until [ -e go ]; do sleep 0.05; done; [ $RANK = 1 ] || date +%s.%N >>log")
        for _ in range(RUNS):
            assert bed.start("-d", "--queue", "fit.yaml").process.wait() == 0
        memory = sum(
            int(re.search(r"Pss: +(\d+)", Path(f"/proc/{each.pid}/smaps_rollup").read_text())[1])
            for each in bed.processes()
            if each.name != "sleep"
        )
        bed.write("go", "")
        wait_until(lambda: len(log.read_text().split()) == RUNS, "the last run", 600)
        gaps = [b - a for a, b in itertools.pairwise(map(float, log.read_text().split()))]
        bed.wait_until_clean()
    row = [f"{memory / 1000:.0f} MB", f"{statistics.median(gaps):.2f} s", f"{max(gaps):.2f} s"]
    print_table(f"{RUNS} queued runs", ["memory in all", "from run to run, median", "slowest"], [row])

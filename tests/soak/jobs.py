"""Generated jobs with a known ending. TPURUN_SEEDS is how many, or FIRST-LAST."""

import collections
import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

from soak.seeds import chosen_seeds

from support.bed import supplies
from support.jobs import generate, trial
from support.namespace_bed import NamespaceBed
from support.table import print_table


def is_right(seed):
    try:
        with contextlib.closing(NamespaceBed(0)) as bed:
            trial(bed, seed)
    except AssertionError as error:
        print(f"seed {seed} ended wrongly: {error}", flush=True)
        return False
    return True


def main():
    seeds = chosen_seeds(2000)
    supplies()  # Once, before the threads ask.
    # The jobs sleep for most of their time.
    with ThreadPoolExecutor(10 * os.cpu_count()) as pool:
        results = list(pool.map(is_right, seeds))
    counts = collections.Counter(zip((generate(seed).status for seed in seeds), results, strict=True))
    rows = [
        [status, counts[status, True] + counts[status, False], counts[status, False]]
        for status in sorted({status for status, _ in counts})
    ]
    print_table("Generated jobs", ["right status", "jobs", "hung, wrong or left something"], rows)
    return all(results)

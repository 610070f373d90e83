"""Generated jobs with a known ending. TPURUN_SEEDS is how many, or FIRST-LAST."""

import collections
import contextlib

from soak.seeds import chosen_seeds, try_all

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
    # The jobs sleep for most of their time.
    results = try_all(is_right, seeds, 10)
    counts = collections.Counter(zip((generate(seed).status for seed in seeds), results, strict=True))
    rows = [
        [status, counts[status, True] + counts[status, False], counts[status, False]]
        for status in sorted({status for status, _ in counts})
    ]
    print_table("Generated jobs", ["right status", "jobs", "hung, wrong or left something"], rows)
    return all(results)

"""Generated jobs, each held against a bare shell. TPURUN_SEEDS is how many, or FIRST-LAST."""

import collections
import contextlib

from soak.seeds import chosen_seeds, try_all

from support.bare_jobs import trial
from support.namespace_bed import NamespaceBed
from support.table import print_table

WRONG = "wrong"


def result_of(seed):
    try:
        with contextlib.closing(NamespaceBed(0)) as bed:
            return f"as in a bare shell, and its {trial(bed, seed)} is named"
    except AssertionError as error:
        print(f"seed {seed} ended wrongly: {error}", flush=True)
        return WRONG


def main():
    # The jobs sleep for most of their time.
    results = collections.Counter(try_all(result_of, chosen_seeds(2000), 14))
    print_table("Against a bare shell", ["ending", "jobs"], results.most_common())
    return WRONG not in results

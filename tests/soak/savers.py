"""Seeded jobs that save on real hosts. TPURUN_SEEDS is how many, or FIRST-LAST."""

from collections import Counter

from soak.seeds import chosen_seeds, try_all

from support.savers import trial
from support.table import print_table

BROKEN = "breaks a rule"


def result_of(seed):
    try:
        return trial(seed)
    except AssertionError as error:
        print(f"seed {seed} went wrong: {error}", flush=True)
        return BROKEN


def main():
    results = Counter(try_all(result_of, chosen_seeds(200), 4))
    print_table("Savers on real hosts", ["tpurun", "runs"], results.most_common())
    return BROKEN not in results

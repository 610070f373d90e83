"""Real faults at random moments. TPURUN_SEEDS is how many, or FIRST-LAST."""

import collections

from soak.seeds import chosen_seeds, try_all

from support.faults import FAULTS, trial
from support.table import print_table


def attempt(seed):
    try:
        return trial(seed)
    except AssertionError as error:
        print(f"seed {seed} ({FAULTS[seed % len(FAULTS)].__name__}) broke a promise: {error}", flush=True)
        return "wrong"


def main():
    seeds = chosen_seeds(500)
    results = try_all(attempt, seeds, 2)
    rows = []
    for index, fault in enumerate(FAULTS):
        counts = collections.Counter(
            str(r) for seed, r in zip(seeds, results, strict=True) if seed % len(FAULTS) == index
        )
        statuses = ", ".join(
            f"{status} ({count})" for status, count in sorted(counts.items()) if status != "wrong"
        )
        rows.append([fault.__name__.replace("_", " "), counts.total(), statuses, counts["wrong"]])
    print_table("Real faults", ["fault", "runs", "exit statuses", "hung, wrong or left something"], rows)
    return "wrong" not in results

"""Jobs that must survive two real faults each. TPURUN_SEEDS is how many, or FIRST-LAST."""

from soak.seeds import chosen_seeds, try_all

from support.survival import FAULTS, RANKS, faults_of, trial
from support.table import print_table


def warm_starts(seed):
    """None if it went wrong."""
    try:
        return trial(seed)
    except AssertionError as error:
        print(
            f"seed {seed} ({[fault.__name__ for fault in faults_of(seed)]}) went wrong: {error}", flush=True
        )
        return None


def main():
    seeds = chosen_seeds(100)
    results = dict(zip(seeds, try_all(warm_starts, seeds, 3), strict=True))
    rows = []
    for fault in FAULTS:
        met = [results[seed] for seed in seeds for each in faults_of(seed) if each is fault]
        rows.append([fault.__name__.replace("_", " "), len(met), met.count(None)])
    print_table("Surviving faults", ["fault", "times", "in a run that went wrong"], rows)
    print(f"{sum(filter(None, results.values()))} of {2 * RANKS * len(seeds)} restarted workers were warm")
    return None not in results.values()

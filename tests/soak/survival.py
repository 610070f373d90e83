"""Jobs that must survive two real faults each. TPURUN_SEEDS is how many, or FIRST-LAST."""

from soak.seeds import chosen_seeds, try_all

from support.survival import FAULTS, faults_of, trial
from support.table import print_table


def survives(seed):
    try:
        trial(seed)
    except AssertionError as error:
        print(
            f"seed {seed} ({[fault.__name__ for fault in faults_of(seed)]}) went wrong: {error}", flush=True
        )
        return False
    return True


def main():
    seeds = chosen_seeds(100)
    results = dict(zip(seeds, try_all(survives, seeds, 3), strict=True))
    rows = []
    for fault in FAULTS:
        met = [results[seed] for seed in seeds for each in faults_of(seed) if each is fault]
        rows.append([fault.__name__.replace("_", " "), len(met), met.count(False)])
    print_table("Surviving faults", ["fault", "times", "in a run that went wrong"], rows)
    return all(results.values())

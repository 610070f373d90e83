import os
from concurrent.futures import ThreadPoolExecutor

from support.bed import supplies


def chosen_seeds(usual):
    """TPURUN_SEEDS is how many, or FIRST-LAST."""
    first, _, last = os.environ.get("TPURUN_SEEDS", str(usual)).rpartition("-")
    return range(int(first), int(last) + 1) if first else range(int(last))


def try_all(trial, seeds, for_each_core):
    """The results, in the order of the seeds."""
    supplies()  # Once, before the threads ask.
    with ThreadPoolExecutor(for_each_core * os.cpu_count()) as pool:
        return list(pool.map(trial, seeds))

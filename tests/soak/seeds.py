import os


def chosen_seeds(usual):
    """TPURUN_SEEDS is how many, or FIRST-LAST."""
    first, _, last = os.environ.get("TPURUN_SEEDS", str(usual)).rpartition("-")
    return range(int(first), int(last) + 1) if first else range(int(last))

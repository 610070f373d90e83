"""Data-parallel linear regression with no framework: an all-reduce averages everyone's gradients."""

import random
from array import array

import tpurun


def main() -> None:
    random.seed(tpurun.rank())
    shard = [(x, 3 * x - 2 + random.gauss(0, 0.05)) for x in (random.uniform(-1, 1) for _ in range(250))]
    slope = offset = 0.0
    for step in range(101):
        errors = [(slope * x + offset - y, x) for x, y in shard]
        sums = [sum(e * e for e, _ in errors), sum(e * x for e, x in errors), sum(e for e, _ in errors)]
        means = array("d", [total / len(shard) for total in sums])
        tpurun.all_reduce(means, "average")
        loss, slope_gradient, offset_gradient = means
        slope -= 0.3 * slope_gradient
        offset -= 0.3 * offset_gradient
        if tpurun.rank() == 0 and step % 25 == 0:
            print(f"step {step} loss {loss:.4f}")
    print(f"y = {slope:.2f} x {offset:+.2f}")


if __name__ == "__main__":
    main()

"""Linear regression. Each rank takes its share of the examples, and an all-reduce sums the gradients."""

import os

import numpy as np

import tpurun

EXAMPLES = 1001

own = np.arange(tpurun.rank(), EXAMPLES, tpurun.world_size())
features = np.stack([np.sin(own), np.cos(3.0 * own), np.ones(len(own))], axis=1)
targets = features @ np.array([3.0, -1.0, 2.0]) + 0.1 * np.sin(7.0 * own)

weights = np.zeros(3)
for _ in range(int(os.environ.get("EPOCHS", "100"))):
    gradient = features.T @ (features @ weights - targets)
    tpurun.all_reduce(gradient)
    weights -= 0.2 * gradient / EXAMPLES
print("weights", *(f"{weight:.17g}" for weight in weights))

"""Eight processes train, and then only the first calls xm.save: the mistake behind the mesh master hang."""

import argparse
import random
import struct
from pathlib import Path

import xm

parser = argparse.ArgumentParser()
parser.add_argument("--output-dir", type=Path, required=True)
parser.add_argument("--save-on-every-core", action="store_true", help="the fix")
arguments = parser.parse_args()


def train(ordinal: int) -> None:
    weight = 0.0
    for _ in range(50_000):
        x = random.uniform(-1, 1)
        weight -= 0.01 * (weight * x - 3 * x) * x
    if ordinal == 0:
        print(f"trained: weight {weight:.3f}")
    if ordinal == 0 or arguments.save_on_every_core:
        xm.save(struct.pack("d", weight), arguments.output_dir / "pytorch_model.bin")


if __name__ == "__main__":
    xm.spawn(train, cores=8)

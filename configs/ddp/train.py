"""A stock DistributedDataParallel script: nothing in it knows of tpurun."""

import argparse

import torch
import torch.distributed as dist
from torch import nn


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--backend", default="gloo")
    arguments = parser.parse_args()
    steps = arguments.steps

    dist.init_process_group(arguments.backend)
    torch.manual_seed(0)
    truth = torch.randn(16, 1)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)

    torch.manual_seed(1 + dist.get_rank())
    for step in range(steps):
        inputs = torch.randn(64, 16)
        loss = nn.functional.mse_loss(model(inputs), inputs @ truth)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0 or step == steps - 1:
            print(f"step {step} loss {loss.item():.4f}")

    print(f"weights sum to {sum(p.sum().item() for p in model.parameters()):.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

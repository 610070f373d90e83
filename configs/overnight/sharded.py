"""A stock FSDP2 script that saves with torch.distributed.checkpoint: nothing in it knows of tpurun."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard


def main() -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    truth = torch.randn(16, 4)
    model = fully_shard(nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 4)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def state() -> dict[str, object]:
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    first = max((int(path.name.removeprefix("step-")) for path in Path("ckpt").glob("step-*")), default=0)
    print(f"starting from step {first}")
    if first > 0:
        saved = state()
        dcp.load(saved, checkpoint_id=f"ckpt/step-{first}")
        set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])

    for step in range(first + 1, int(os.environ.get("STEPS", "40")) + 1):
        torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
        inputs = torch.randn(64, 16)
        nn.functional.mse_loss(model(inputs), inputs @ truth).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0:
            dcp.save(state(), checkpoint_id=f"ckpt/step-{step}")
            if dist.get_rank() == 0:
                shutil.rmtree(f"ckpt/step-{step - 20}", ignore_errors=True)

    weights = torch.cat([parameter.full_tensor().flatten() for parameter in model.parameters()]).detach()
    if dist.get_rank() == 0:
        Path("out").mkdir(exist_ok=True)
        torch.save(weights, "out/weights.pt")
    print(f"weights {hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16]}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
    # The sharded model keeps Gloo's threads alive, and those now and then abort Python's own shutdown.
    sys.stdout.flush()
    os._exit(0)

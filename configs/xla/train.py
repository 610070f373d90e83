"""Linear regression on each chip, with the gradients averaged over all of them."""

import torch
import torch_xla
import torch_xla.core.xla_model as xm


def train(_index: int) -> None:
    device = torch_xla.device()
    model = torch.nn.Linear(4, 1).to(device)
    xm.broadcast_master_param(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(50):
        inputs = torch.randn(256, 4, device=device)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True)).backward()
        xm.optimizer_step(optimizer, barrier=True)
    xm.save(model.state_dict(), "model.pt")  # On every core: only the master writes, but all must come.


if __name__ == "__main__":
    torch_xla.launch(train)

"""A torch_xla script, ported from `xmp.spawn` by changing its import of `xmp`.

On a TPU host it uses every chip. On a laptop, CPU_NUM_DEVICES=2 gives it two processes.
"""

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr

from pjrt_bridge.integrations import torch_xla as xmp


def train(index: int) -> None:
    device = torch_xla.device()
    x = torch.linspace(-1, 1, 64)[index :: xr.world_size()].unsqueeze(1).to(device)
    model = torch.nn.Linear(1, 1).to(device)
    xm.broadcast_master_param(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.MSELoss()(model(x), 3 * x).backward()
        xm.optimizer_step(optimizer, barrier=True)
    xm.master_print(f"slope {model.weight.item():.2f} on {xr.world_size()} replicas")


if __name__ == "__main__":
    xmp.spawn(train)

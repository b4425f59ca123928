"""One script for a laptop and a cluster: run it alone, or under torchrun, srun or mpirun."""

import torch
from torch.nn.parallel import DistributedDataParallel

import pjrt_bridge as pb
from pjrt_bridge.integrations.torch import process_group


def train(rank: int) -> None:
    with process_group() as device:
        x = torch.linspace(-1, 1, 64, device=device)[rank :: pb.world_size()].unsqueeze(1)
        layer = torch.nn.Linear(1, 1).to(device)
        model = DistributedDataParallel(layer)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for _ in range(30):
            optimizer.zero_grad()
            torch.nn.MSELoss()(model(x), 3 * x).backward()
            optimizer.step()
    if pb.is_master():
        print(f"slope {layer.weight.item():.2f} on {pb.world_size()} replicas")


if __name__ == "__main__":
    pb.spawn(train)

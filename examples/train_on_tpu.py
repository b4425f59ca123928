"""Trains with TorchTPU on every chip of this host, or of a job's slices. It needs no exports."""

import torch
from torch.nn.parallel import DistributedDataParallel

import pjrt_bridge as pb
from pjrt_bridge.integrations.torch import process_group


def train(rank: int) -> None:
    with process_group() as device:
        x = torch.linspace(-1, 1, 64)[rank :: pb.world_size()].unsqueeze(1).to(device)
        layer = torch.nn.Linear(1, 1).to(device)
        model = DistributedDataParallel(layer)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for _ in range(30):
            optimizer.zero_grad()
            torch.nn.MSELoss()(model(x), 3 * x).backward()
            optimizer.step()
        slope = layer.weight.item()  # On every rank: reading a value runs the pending collectives.
    if pb.is_master():
        print(f"slope {slope:.2f} on {pb.world_size()} {device.type} devices")


if __name__ == "__main__":
    pb.spawn(train, accelerator="tpu")

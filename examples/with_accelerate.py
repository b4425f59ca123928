"""accelerate in two workers, in place of `accelerate launch` or `notebook_launcher`."""

import torch
from accelerate import Accelerator

import pjrt_bridge as pb


def train(rank: int) -> str:
    accelerator = Accelerator(cpu=True)
    layer = torch.nn.Linear(1, 1, bias=False)
    model, optimizer = accelerator.prepare(layer, torch.optim.SGD(layer.parameters(), lr=0.2))
    target = 2 + 2 * rank  # Together, the workers learn the mean.
    for _ in range(30):
        optimizer.zero_grad()
        accelerator.backward((model(torch.ones(1)) - target).square().sum())
        optimizer.step()
    accelerator.end_training()
    return f"{layer.weight.item():.2f}"


if __name__ == "__main__":
    print(pb.spawn(train, nprocs=2, accelerator="cpu"))

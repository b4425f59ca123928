"""DDP in plain torch."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from first_step import timing


def train(started: float, caller: int) -> None:
    dist.init_process_group("gloo")
    model = DistributedDataParallel(torch.nn.Linear(32, 32))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.ones(8, 32)).sum().backward()
    optimizer.step()
    timing.report(started, caller)
    del model, optimizer  # Before the group, or the peers would meet torch's deadlock.
    dist.destroy_process_group()


if __name__ == "__main__":
    timing.main(train, [])

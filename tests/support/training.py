"""The proof that every training path shares: N replicas end where one process does."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS = 5
ROWS = 24  # Divisible among 2, 3, 4, 6 or 8 replicas.


def data(rank=0, world=1):
    generator = torch.Generator().manual_seed(1)
    inputs, targets = (torch.randn(ROWS, width, generator=generator) for width in (6, 2))
    return inputs[rank::world], targets[rank::world]


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))


def optimizer_for(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def loss_of(model, inputs, targets):
    return torch.nn.functional.mse_loss(model(inputs), targets)


def weights_of(model):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in model.parameters()])


def train(model, rank=0, world=1, device="cpu", step=lambda optimizer: optimizer.step()):
    inputs, targets = (tensor.to(device) for tensor in data(rank, world))
    optimizer = optimizer_for(model)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss_of(model, inputs, targets).backward()
        step(optimizer)
    return weights_of(model)


def ddp(rank):
    """DDP as people write it: the module is still alive when the group is destroyed."""
    dist.init_process_group("gloo")
    model = DistributedDataParallel(network())
    weights = train(model, dist.get_rank(), dist.get_world_size())
    dist.destroy_process_group()
    return weights


def check(results, count):
    assert len(results) == count, results
    expected = train(network())
    assert (expected - train(network(), 0, 2)).abs().max() > 1e-3, "a lone shard would pass"
    for weights in results:
        torch.testing.assert_close(weights, expected, atol=1e-5, rtol=0)

"""DDP through seeded faults, each step retried. Prints whether the weights are an unbroken run's."""

import os
import random
import signal
import sys
import time

import torch

import pjrt_bridge as pb
from pjrt_bridge.integrations.torch import ensure_process_group

FAULTS = ("before", "forward", "backward", "late backward", "hang", "ctrl-c")


def build(rank):
    ensure_process_group()
    torch.manual_seed(0)
    layers = [torch.nn.Linear(64, 64) for _ in range(3)]
    # Small buckets, so that a backward pass has several collectives.
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*layers), bucket_cap_mb=0.01
    )
    pb.state().update(model=model, optimizer=torch.optim.Adam(model.parameters()))


def step(rank, number, fault=None, culprit=None, caller=None):
    def at(place):
        if (fault, rank) == (place, culprit):
            raise ValueError(place)

    model, optimizer = pb.state()["model"], pb.state()["optimizer"]
    ensure_process_group(model)
    at("before")
    optimizer.zero_grad()
    batch = torch.randn(8, 64, generator=torch.Generator().manual_seed(number * 10 + rank))
    batch.requires_grad_()
    loss = model(batch).square().mean()
    at("forward")
    if rank == culprit and fault in ("hang", "ctrl-c"):
        fault == "ctrl-c" and os.kill(caller, signal.SIGINT)
        time.sleep(1000)
    loss.register_hook(lambda _: at("backward"))
    hook = model.module[0].weight.register_hook(lambda _: at("late backward"))
    try:
        loss.backward()
    finally:
        hook.remove()
    optimizer.step()


def weights(rank):
    return torch.cat([each.flatten() for each in pb.state()["model"].parameters()]).tolist()


if __name__ == "__main__":
    count, chance, slowest = int(sys.argv[1]), random.Random(int(sys.argv[2])), 0.0
    with pb.Group(2) as group:
        group.run(build)
        for number in range(count):
            group.run(step, (number,))
        unbroken = group.run(weights)
        group.run(build)
        for number in range(count):
            fault, culprit, began = chance.choice(FAULTS), chance.randrange(2), time.monotonic()
            try:
                limit = 0.3 if fault == "hang" else 60
                group.run(step, (number, fault, culprit, os.getpid()), timeout=limit)
                sys.exit(f"{fault} raised nothing")
            except pb.WorkerError as error:
                assert (error.rank, str(error.__cause__)) == (culprit, fault), error
            except (pb.DeadlineExceededError, KeyboardInterrupt):
                assert fault in ("hang", "ctrl-c")
            slowest = max(slowest, time.monotonic() - began - 0.3 * (fault == "hang"))
            group.run(step, (number,), timeout=60)
        print({"same": group.run(weights) == unbroken, "slowest": round(slowest, 2)})

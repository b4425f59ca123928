"""DDP that is killed at a random moment in each of its first attempts, and resumes each time."""

import os
import random
import signal
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist

import pjrt_bridge as pb
from support import training

STEPS = 300


def train(rank, checkpoint, kills):
    dist.init_process_group("gloo")
    network = training.network()
    optimizer = torch.optim.SGD(network.parameters(), lr=0.001, momentum=0.9)
    first_step = 0
    if checkpoint.exists():
        first_step, weights, momentum = torch.load(checkpoint)
        network.load_state_dict(weights)
        optimizer.load_state_dict(momentum)
    model = training.DistributedDataParallel(network)
    chance = random.Random(pb.restart_count())
    is_doomed = pb.restart_count() < kills and chance.randrange(2) == rank
    fatal_step = first_step + chance.randrange(STEPS // (kills + 1))
    for step in range(first_step, STEPS):
        if is_doomed and step == fatal_step:
            killer = threading.Timer(chance.random() / 100, os.kill, [os.getpid(), signal.SIGKILL])
            killer.start()
        if is_doomed and step == fatal_step + 1:
            killer.join()  # So that a slow timer cannot let the job finish early.
        optimizer.zero_grad()
        training.loss_of(model, *training.data(rank, 2)).backward()
        optimizer.step()
        if rank == 0:
            draft = checkpoint.with_suffix(".draft")
            torch.save((step + 1, network.state_dict(), optimizer.state_dict()), draft)
            draft.rename(checkpoint)
    return pb.restart_count(), first_step, training.weights_of(network)


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    (_, _, unbroken), _ = pb.spawn(train, (directory / "unbroken", 0), 2, timeout=120)
    (restarts, resumed_at, weights), _ = pb.spawn(
        train, (directory / "broken", 20), 2, timeout=170, max_restarts=20
    )
    print(restarts, resumed_at > 20, torch.equal(weights, unbroken))

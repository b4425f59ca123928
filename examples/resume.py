"""Training that carries on from its checkpoint when its workers are started again."""

import os
import tempfile
from pathlib import Path

import torch

import pjrt_bridge as pb
from pjrt_bridge.integrations.torch import process_group


def train(rank: int, checkpoint: Path) -> str:
    with process_group():
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
        first_step = 0
        if checkpoint.exists():
            first_step, weights, momentum = torch.load(checkpoint)
            model.load_state_dict(weights)
            optimizer.load_state_dict(momentum)
        for step in range(first_step, 40):
            optimizer.zero_grad()
            (model(torch.ones(1)) - 3).square().backward()
            optimizer.step()
            if rank == 0:  # Renamed into place, so that a death leaves the last whole one.
                draft = checkpoint.with_suffix(".draft")
                torch.save((step + 1, model.state_dict(), optimizer.state_dict()), draft)
                draft.rename(checkpoint)
            if (rank, step, pb.restart_count()) == (0, 19, 0):
                os._exit(1)  # A fault, for the sake of the example.
        return f"resumed at step {first_step}, and predicts {model(torch.ones(1)).item():.2f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = Path(directory, "checkpoint.pt")
        print(pb.spawn(train, [checkpoint], 2, accelerator="cpu", max_restarts=3)[0])

"""Trains a classifier of handwritten digits, with one replica on each device.

python examples/train_digits.py [--accelerator cuda] [--devices 2]
"""

import argparse
import sys

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, random_split

import pjrt_bridge as pb
from pjrt_bridge.integrations.torch import process_group

EPOCHS = 15
GLOBAL_BATCH = 64
GOAL = 0.95


def train(rank: int, images: torch.Tensor, labels: torch.Tensor) -> float:
    """Runs in every replica. Returns the accuracy on held-out images."""
    print(f"replica {rank} of {pb.world_size()} opened {pb.device()}")
    torch.manual_seed(0)
    training, held_out = random_split(TensorDataset(images, labels), [0.8, 0.2])
    shard: DistributedSampler[int] = DistributedSampler(training, pb.world_size(), rank)
    batches = DataLoader(training, max(GLOBAL_BATCH // pb.world_size(), 1), sampler=shard)

    with process_group() as device:
        network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)).to(device)
        model = DistributedDataParallel(network)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        test_images, test_labels = (data[held_out.indices].to(device) for data in (images, labels))
        for epoch in range(1, EPOCHS + 1):
            shard.set_epoch(epoch)
            for inputs, targets in batches:
                optimizer.zero_grad()
                loss = nn.CrossEntropyLoss()(model(inputs.to(device)), targets.to(device))
                loss.backward()
                optimizer.step()
            with torch.no_grad():
                accuracy = float((network(test_images).argmax(1) == test_labels).float().mean())
            if pb.is_master():
                print(f"epoch {epoch:2}  loss {loss.item():.3f}  held-out accuracy {accuracy:.1%}")
    return accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier of handwritten digits.")
    parser.add_argument("--accelerator", default="cpu", help="cpu (the default), cuda or auto")
    parser.add_argument("--devices", help="a count or indices (default: 4 on cpu, else all)")
    options = parser.parse_args()

    digits = load_digits()
    data = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
    try:
        accelerator = pb.resolve(options.accelerator).accelerator
        devices = options.devices or (4 if accelerator == "cpu" else "auto")
        accuracies = pb.spawn(train, data, accelerator=options.accelerator, devices=devices)
    except pb.Error as error:
        sys.exit(str(error))
    print(f"{len(accuracies)} replicas reached {accuracies[0]:.1%} on held-out images")
    if accuracies[0] < GOAL:
        sys.exit(f"That is below {GOAL:.0%}.")


if __name__ == "__main__":
    main()

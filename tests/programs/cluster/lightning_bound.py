"""Prints where Lightning puts a task that sees only some GPUs. Its count of them is faked."""

import os
from unittest import mock

import torch
from lightning import Fabric, Trainer

from pjrt_bridge.integrations.lightning import (
    FabricSpawnStrategy,
    LaunchEnvironment,
    SpawnStrategy,
)
from support.lightning_model import QUIET


def place(strategy):
    sampler = strategy.distributed_sampler_kwargs
    return str(strategy.root_device), sampler["rank"], sampler["num_replicas"], strategy.world_size


visible = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
places = set()
with mock.patch.object(torch.cuda, "device_count", return_value=visible):
    for devices in (1, "auto"):
        for make, spawning, options in [
            (Trainer, SpawnStrategy, QUIET),
            (Fabric, FabricSpawnStrategy, {}),
        ]:
            options = options | {"accelerator": "cuda", "devices": devices}
            places.add(
                place(make(strategy="ddp", plugins=[LaunchEnvironment()], **options).strategy)
            )
            strategy = make(strategy=spawning(), **options).strategy
            places.update(strategy.spawn(place, strategy))
print(places)

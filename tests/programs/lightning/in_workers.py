"""Uses Lightning inside workers that pb.spawn started, under stale variables of Slurm."""

import pytest
from lightning import Fabric, Trainer

import pjrt_bridge as pb
from pjrt_bridge.integrations.lightning import LaunchEnvironment
from support import training
from support.lightning_model import QUIET, Model, loader


def work(rank):
    for make in (Trainer, Fabric):
        for request in ({}, {"devices": 3}):
            with pytest.raises(pb.InvalidArgumentError, match="Pass devices=2"):
                make(accelerator="cpu", plugins=[LaunchEnvironment()], **request)
    with pytest.warns(RuntimeWarning, match="a model of its own"):
        Trainer(**QUIET)
    model = Model()
    Trainer(devices=2, plugins=[LaunchEnvironment()], **QUIET).fit(model, loader())
    assert pb.world_size() == 2
    return training.weights_of(model)


if __name__ == "__main__":
    training.check(pb.spawn(work, nprocs=2, env={"SLURM_NTASKS": "1", "SLURM_PROCID": "0"}), 2)
    print(True)

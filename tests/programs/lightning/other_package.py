"""Trains with `pytorch_lightning` and `lightning_fabric`, where `lightning` cannot be imported."""

# ruff: noqa: E402
import sys

sys.modules["lightning"] = None

import pytest
from lightning_fabric import Fabric
from pytorch_lightning import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

import pjrt_bridge as pb
from pjrt_bridge.integrations import pytorch_lightning as ours
from support import training

QUIET = {"accelerator": "cpu", "max_epochs": training.STEPS, "barebones": True}


class Model(LightningModule):
    def __init__(self):
        super().__init__()
        self.network = training.network()

    def training_step(self, batch):
        return training.loss_of(self.network, *batch)

    def predict_step(self, batch):
        return batch[0]

    def configure_optimizers(self):
        return training.optimizer_for(self)


def loader(batch_size=training.ROWS):
    return DataLoader(TensorDataset(*training.data()), batch_size)


def in_worker(rank):
    for make in (Trainer, Fabric):
        with pytest.warns(RuntimeWarning, match="a model of its own"):
            make(accelerator="cpu")
        with pytest.raises(pb.InvalidArgumentError, match="Pass devices=2"):
            make(accelerator="cpu", plugins=[ours.LaunchEnvironment()])
    model = Model()
    Trainer(devices=2, plugins=[ours.LaunchEnvironment()], **QUIET).fit(model, loader())
    return training.weights_of(model)


def sum_of_ranks(fabric):
    return int(fabric.all_reduce(fabric.global_rank + 1, reduce_op="sum"))


if __name__ == "__main__":
    training.check(pb.spawn(in_worker, nprocs=2), 2)
    model, trainer = Model(), Trainer(strategy=ours.SpawnStrategy(), devices=2, **QUIET)
    trainer.fit(model, loader())
    training.check([training.weights_of(model)], 1)
    predicted = [row.tolist() for batch in trainer.predict(model, loader(5)) for row in batch]
    assert predicted == training.data()[0].tolist()
    fabric = Fabric(strategy=ours.FabricSpawnStrategy(), accelerator="cpu", devices=2)
    print((trainer.global_step, fabric.launch(sum_of_ranks)))

"""A fit that leaves much that cannot be pickled. Prints the warnings, once the weights match."""

import threading
import warnings
from pathlib import Path

import torch
from lightning import Callback, Trainer

from pjrt_bridge.integrations.lightning import SpawnStrategy
from support import training
from support.lightning_model import QUIET, Model, loader


class Locking(Callback):
    def state_dict(self):
        return {"lock": threading.Lock()}


class Late(Model):
    def __init__(self):
        super().__init__()
        del self.network

    def make_network(self):
        self.network = training.network()
        self.network.lock = threading.Lock()

    def setup(self, stage):
        self.make_network()

    def on_save_checkpoint(self, checkpoint):
        checkpoint["lock"] = threading.Lock()


class OnlyInWorkers(Late):
    def setup(self, stage):
        if torch.distributed.is_initialized():
            self.make_network()


def fit(model, **options):
    with warnings.catch_warnings(record=True) as caught:
        trainer = Trainer(strategy=SpawnStrategy(), devices=2, **QUIET, **options)
        trainer.fit(model, loader())
    print([str(each.message)[:30] for each in caught if each.category is RuntimeWarning])
    assert trainer.global_step == training.STEPS


if __name__ == "__main__":
    fit(model := Late(), callbacks=[Locking()])
    training.check([training.weights_of(model)], 1)
    fit(model := Model().share_memory())
    training.check([training.weights_of(model)], 1)
    fit(OnlyInWorkers())
    (rescued,) = Path().glob("weights-*.pt")
    training.check([torch.cat([each.flatten() for each in torch.load(rescued).values()])], 1)

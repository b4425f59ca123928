"""Fits with an optimizer that holds a lock, and predicts from loaders of unusual forms."""

import threading

import torch
from lightning import Trainer

from pjrt_bridge.integrations.lightning import SpawnStrategy
from support import training
from support.lightning_model import QUIET, Model, loader


class Locked(Model):
    def configure_optimizers(self):
        optimizer = training.optimizer_for(self)
        optimizer.defaults["lock"] = threading.Lock()
        return optimizer


if __name__ == "__main__":
    model, trainer = Locked(), Trainer(strategy=SpawnStrategy(), devices=2, **QUIET)
    trainer.fit(model, loader())
    training.check([training.weights_of(model)], 1)
    made_again = len(trainer.optimizers[0].state)
    data, torch_data = loader().dataset, torch.utils.data
    by_sampler = torch_data.BatchSampler(torch_data.SequentialSampler(data), 5, False)
    trainer, model = Trainer(strategy=SpawnStrategy(), devices=2, **QUIET), Model()
    for batches in (loader(100), torch_data.DataLoader(data, batch_sampler=by_sampler)):
        torch.testing.assert_close(
            trainer.predict(model, batches), [model.predict_step(b) for b in batches]
        )
    print(made_again)

"""Fits, saves, predicts, tests and fits again, on 2 workers and alone, and compares."""

import os

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

import pjrt_bridge as pb
from pjrt_bridge.integrations.lightning import SpawnStrategy
from support import training
from support.lightning_model import QUIET, Model, loader


class Late(Model):  # Its layers exist only once setup has run, and its schedule refers to it.
    def __init__(self):
        super().__init__()
        del self.network

    def setup(self, stage):
        if not hasattr(self, "network"):
            self.network = training.network()

    def configure_optimizers(self):
        optimizer = training.optimizer_for(self)
        steps = self.trainer.estimated_stepping_batches
        return [optimizer], [
            torch.optim.lr_scheduler.LambdaLR(
                optimizer, lambda n: 1 - self.current_epoch / 99 / steps
            )
        ]


def fit(name, **options):
    model, saver = Late(), ModelCheckpoint(monitor="loss")
    options = QUIET | options | {"enable_checkpointing": True, "default_root_dir": name}
    trainer = Trainer(callbacks=[saver], **options)
    trainer.fit(model, loader())
    trainer.save_checkpoint(name + ".ckpt")
    saved = torch.load(name + ".ckpt")
    assert os.path.exists(saver.best_model_path)
    assert trainer.optimizers[0].param_groups[0]["params"][0] is next(model.parameters())
    outcome = [saved[key] for key in ("state_dict", "global_step", "epoch", "lr_schedulers")]
    outcome += [
        saved["optimizer_states"][0]["state"],
        trainer.callback_metrics["loss"],
        saver.best_model_score,
    ]
    outcome += [trainer.predict(model, loader(5)), trainer.test(model, loader(), verbose=False)]
    trainer.fit_loop.max_epochs += 2
    trainer.fit(model, loader())
    return [*outcome, trainer.global_step, training.weights_of(model)]


if __name__ == "__main__":
    pb.init("cpu", 2)
    spawned = fit("spawned", strategy=SpawnStrategy(), devices=2)
    torch.testing.assert_close(spawned, fit("alone"), atol=1e-5, rtol=0)
    print((spawned[1], spawned[-2], len(spawned[7])))

"""DDP under Lightning's Trainer."""

import os
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import TorchElasticEnvironment

from first_step import timing


class Model(lightning.LightningModule):
    def __init__(self, started: float, caller: int) -> None:
        super().__init__()
        self.layer, self._timing = torch.nn.Linear(32, 32), (started, caller)

    def training_step(self, batch: torch.Tensor) -> Any:
        return self.layer(batch).sum()

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_batch_end(self, *_: Any) -> None:
        timing.report(*self._timing)


def train(started: float, caller: int) -> None:
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=int(os.environ["WORLD_SIZE"]),
        strategy="ddp",
        plugins=[TorchElasticEnvironment()],
        max_steps=1,
        barebones=True,
    )
    data: Any = torch.ones(64, 32)
    trainer.fit(Model(started, caller), torch.utils.data.DataLoader(data, batch_size=8))


if __name__ == "__main__":
    timing.main(train, ["lightning"])

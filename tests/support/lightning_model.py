"""support.training's problem, for Lightning."""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

from support import training

QUIET = {
    "accelerator": "cpu",
    "max_epochs": training.STEPS,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "logger": False,
    "enable_checkpointing": False,
}


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = training.network()

    def training_step(self, batch):
        loss = training.loss_of(self.network, *batch)
        self.log("loss", loss, sync_dist=True)
        return loss

    def test_step(self, batch):
        self.log("test_loss", training.loss_of(self.network, *batch), sync_dist=True)

    def predict_step(self, batch):
        return self.network(batch[0])

    def configure_optimizers(self):
        return training.optimizer_for(self)


def loader(batch_size=training.ROWS):
    return DataLoader(TensorDataset(*training.data()), batch_size)


def with_fabric(fabric):
    network = training.network()
    model = fabric.setup_module(network)
    inputs, targets = training.data(fabric.global_rank, fabric.world_size)
    optimizer = training.optimizer_for(network)
    for _ in range(training.STEPS):
        optimizer.zero_grad()
        fabric.backward(torch.nn.functional.mse_loss(model(inputs), targets))
        optimizer.step()
    return training.weights_of(network)

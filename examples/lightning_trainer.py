"""A Lightning Trainer on two CPU workers. Only the strategy is particular to pjrt-bridge."""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

from pjrt_bridge.integrations.lightning import SpawnStrategy


class Line(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.5)


if __name__ == "__main__":
    x = torch.linspace(-1, 1, 64).unsqueeze(1)
    model = Line()
    trainer = lightning.Trainer(
        strategy=SpawnStrategy(), accelerator="cpu", devices=2, max_epochs=30, barebones=True
    )
    trainer.fit(model, DataLoader(TensorDataset(x, 3 * x), batch_size=32))
    print(f"slope {model.layer.weight.item():.2f} after {trainer.global_step} steps")

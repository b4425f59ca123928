"""Lightning Fabric on two CPU workers. Only the strategy is particular to pjrt-bridge."""

import torch
from lightning import Fabric

from pjrt_bridge.integrations.lightning import FabricSpawnStrategy


def train(fabric: Fabric) -> float:
    x = torch.linspace(-1, 1, 64)[fabric.global_rank :: fabric.world_size].unsqueeze(1)
    layer = torch.nn.Linear(1, 1)
    model, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters(), lr=0.5))
    for _ in range(30):
        optimizer.zero_grad()
        fabric.backward(torch.nn.functional.mse_loss(model(x), 3 * x))
        optimizer.step()
    return layer.weight.item()


if __name__ == "__main__":
    fabric = Fabric(strategy=FabricSpawnStrategy(), accelerator="cpu", devices=2)
    print(f"slope {fabric.launch(train):.2f}")

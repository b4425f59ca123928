"""An ordinary script for torchrun, which knows nothing of pjrt-bridge."""

import torch
import torch.distributed as dist

if __name__ == "__main__":
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(30):
        x = torch.randn(32, 1)
        optimizer.zero_grad()
        (model(x) - 3 * x).square().mean().backward()
        optimizer.step()
    if dist.get_rank() == 0:
        print(f"slope {model.module.weight.item():.2f} on {dist.get_world_size()} ranks")
    dist.destroy_process_group()

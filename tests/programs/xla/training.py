"""Trains with xm's optimizer step and with DDP, and checks both against one process."""

import functools
import sys

import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr

from pjrt_bridge.integrations import torch_xla as xmp
from support import training


def with_xm(rank):
    model = training.network().to(torch_xla.device())
    step = functools.partial(xm.optimizer_step, barrier=True)
    return training.train(model, rank, xr.world_size(), torch_xla.device(), step)


def with_ddp(rank):
    dist.init_process_group("xla", init_method="xla://")
    model = training.DistributedDataParallel(
        training.network().to("xla"), gradient_as_bucket_view=True
    )

    def step(optimizer):
        optimizer.step()
        torch_xla.sync()

    weights = training.train(model, dist.get_rank(), dist.get_world_size(), "xla", step).to("xla")
    dist.destroy_process_group()
    return weights


if __name__ == "__main__":
    count = int(sys.argv[1])
    for work in (with_xm, with_ddp):
        training.check(xmp.spawn(work, nprocs=count), count)
    print(torch_xla._XLAC._xla_runtime_is_initialized())

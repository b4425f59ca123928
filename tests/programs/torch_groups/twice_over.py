"""Trains in two groups in turn: alone, then in 2 and 3 workers."""

import psutil
import torch.distributed as dist

import pjrt_bridge as pb
from pjrt_bridge.integrations.torch import process_group
from support import training


def work(rank):
    for _ in range(2):
        with process_group() as device:
            model = training.DistributedDataParallel(training.network().to(device))
            weights = training.train(model, rank, pb.world_size(), device)
            addresses = {each.laddr.ip for each in psutil.Process().net_connections()}
            facts = (dist.get_backend(), str(device), addresses)
        assert not dist.is_initialized() and not pb.is_initialized()
    return weights, facts


if __name__ == "__main__":
    training.check([work(0)[0]], 1)
    for count in (2, 3):
        weights, facts = zip(*pb.spawn(work, nprocs=count), strict=True)
        training.check(weights, count)
    print(facts[0])

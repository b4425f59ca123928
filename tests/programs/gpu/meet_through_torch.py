"""Makes one client of two workers on each host, through torch's store."""

import torch.distributed as dist

import pjrt_bridge as pb
from pjrt_bridge.integrations.torch import TorchStore


def meet(rank):
    store = next(dist.rendezvous("env://"))[0]
    count = len(pb.init(distributed=True, store=TorchStore(store)).global_devices())
    store.set(f"done {rank}", "")
    store.wait([f"done {other}" for other in range(count)])
    return count


if __name__ == "__main__":
    print(pb.spawn(meet, nprocs=2))

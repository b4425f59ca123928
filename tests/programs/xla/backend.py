"""Runs torch.distributed's collectives on XLA tensors, and prints rank 1's results."""

import torch
import torch.distributed as dist

from pjrt_bridge.integrations import torch_xla as xmp


def work(rank):
    dist.init_process_group("xla", init_method="xla://")

    def own(size=2):
        return torch.arange(size, device="xla") + 10.0 * rank

    summed, sent, gathered, part, swapped, received = own(), own(), own(4), own(1), own(), own()
    listed, objects = [own(), own()], [None, None]
    dist.all_reduce(summed)
    dist.broadcast(sent, 0)
    dist.all_gather(listed, own())
    dist.all_gather_into_tensor(gathered, own())
    dist.reduce_scatter_tensor(part, own())
    dist.all_to_all_single(swapped, own())
    for pending in [dist.irecv(received, 1 - rank), dist.isend(own(), 1 - rank)]:
        pending.wait()
    dist.all_gather_object(objects, rank)
    dist.barrier()
    return [
        t.tolist() for t in (summed, sent, listed[0], gathered, part, swapped, received)
    ], objects


if __name__ == "__main__":
    print(xmp.spawn(work, nprocs=2)[1])

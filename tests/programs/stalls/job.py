"""A torch job with a fault, or with none, by its first argument. It knows nothing of us."""

import sys
import time

import torch
import torch.distributed as dist


class Hanging(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        time.sleep(1000)


def hung_loader(rank, context="fork"):
    if rank == 1:
        list(torch.utils.data.DataLoader(Hanging(), num_workers=1, multiprocessing_context=context))
    dist.all_reduce(torch.ones(1))


def hung_spawned_loader(rank):
    hung_loader(rank, "spawn")


def in_subgroup(rank):
    subgroup = dist.new_group([0, 1])
    dist.all_reduce(torch.ones(1), group=subgroup) if rank == 0 else time.sleep(1000)


def other_collective(rank):
    if rank == 1:
        dist.barrier()
    else:
        dist.all_reduce(torch.ones(1))


def other_size(rank):
    dist.all_reduce(torch.ones(1000 if rank == 1 else 10))


def larger_broadcast(rank):
    dist.broadcast(torch.ones(10 if rank else 1000), 0)


def in_a_new_group(rank):
    dist.destroy_process_group()
    dist.init_process_group("gloo")
    time.sleep(1000) if rank == 1 else dist.barrier()


def other_group(rank):
    groups = [dist.new_group([0, 1]), dist.new_group([0, 1])]
    dist.barrier(groups[rank % 2]) if rank < 2 else time.sleep(1000)


def healthy(rank):
    """For longer than the limit each time: a subgroup, a pipeline, and a load on every rank."""
    subgroup, ends = dist.new_group([0, 1]), time.monotonic() + 3
    go_on = torch.ones(1)
    while rank < 2 and go_on:
        go_on[0] = time.monotonic() < ends
        dist.broadcast(go_on, 0, group=subgroup)
        time.sleep(0.05)
    for peer in (0, 1) if rank == 2 else (2,):
        (dist.recv if rank == 2 else dist.send)(torch.ones(1), peer)
    dist.all_reduce(torch.ones(1))
    early = dist.all_reduce(torch.ones(1), async_op=True) if rank == 0 else None
    time.sleep(3)
    early.wait() if early else dist.all_reduce(torch.ones(1))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(1))
    globals()[sys.argv[1]](dist.get_rank())
    dist.destroy_process_group()

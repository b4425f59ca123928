"""One host's part of a job that launches several times. It prints how each launch ended.

Its argument is a list of launches, each a scenario, its label, and nprocs. With None for
nprocs the caller runs the scenario itself.
"""

import ast
import datetime
import os
import sys
import time

import pjrt_bridge as pb

TIMEOUT = datetime.timedelta(seconds=120)


def gather(rank, label):
    return pb.all_gather((label, rank), timeout=TIMEOUT)


def gather_and_linger(rank, label):
    """Rank 0 still serves the port when the other host begins its next launch."""
    values = gather(rank, label)
    time.sleep(1 if rank == 0 else 0)
    return values


def idle(rank, label):
    return os.environ["MASTER_PORT"]


def _sum_of_ranks(rank):
    import torch

    total = torch.tensor(rank)
    torch.distributed.all_reduce(total)
    return int(total)


def plain_group(rank, label):
    import torch.distributed as dist

    dist.init_process_group("gloo", timeout=TIMEOUT)
    total = _sum_of_ranks(rank)
    dist.destroy_process_group()
    return total


def managed_group(rank, label):
    from pjrt_bridge.integrations.torch import process_group

    with process_group(timeout=TIMEOUT):
        return _sum_of_ranks(rank)


def everything(rank, label):
    steps = (plain_group, gather, plain_group, managed_group, managed_group, plain_group, gather)
    return [step(rank, label) for step in steps]


def client(rank, label):
    return len(pb.init(distributed=True).global_devices())


if __name__ == "__main__":
    outcomes = []
    for scenario, label, nprocs in ast.literal_eval(sys.argv[1]):
        work = globals()[scenario]
        try:
            if nprocs is None:
                outcomes.append(work(pb.global_ordinal(), label))
            else:
                outcomes.append(pb.spawn(work, [label], nprocs, preload=["torch"])[0])
        except pb.Error as error:
            outcomes.append(str(error.__cause__ or error))
    print(outcomes)

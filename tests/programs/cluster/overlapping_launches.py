"""Three launches, each begun by rank 1 while rank 0 is still in the one before."""

import pathlib
import sys
import time

import pjrt_bridge as pb
from pjrt_bridge.integrations.torch import process_group
from support import training
from support.workers import announce, await_file


def managed(rank):
    with process_group():
        model = training.DistributedDataParallel(training.network())
        return training.train(model, rank, 2)


def work(rank, launch):
    announce(pathlib.Path(__file__).with_name(f"began-{launch}-{rank}"))
    weights = {"plain": training.ddp, "managed": managed}[sys.argv[1]](rank)
    if rank == 0 and launch < 2:  # As if it saved a checkpoint.
        await_file(pathlib.Path(__file__).with_name(f"began-{launch + 1}-1"))
        time.sleep(1)
    return weights


if __name__ == "__main__":
    for launch in range(3):
        training.check(pb.spawn(work, [launch]), 1)
        print(launch)

"""Trains under any launcher, and notes each rank that did in a file beside this one."""

import os
import pathlib
import signal
import sys

import pjrt_bridge as pb
from pjrt_bridge.integrations.torch import process_group
from support import training


def report():
    # A file, since torchrun and mpirun may mix the output of ranks within a line.
    with open(__file__ + ".trained", "a") as file:
        file.write(f"{pb.global_ordinal()} of {pb.world_size()}\n")


def plain(rank):
    training.check([training.ddp(rank)], 1)
    report()


def managed(rank):
    with process_group():
        model = training.DistributedDataParallel(training.network())
        if "--die-once" in sys.argv and rank == 1 and not os.path.exists(__file__ + ".died"):
            pathlib.Path(__file__ + ".died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        training.check([training.train(model, rank, pb.world_size())], 1)
        training.dist.barrier()
    report()


if __name__ == "__main__":
    if sys.argv[1] == "direct":
        managed(pb.global_ordinal())
    else:
        for work in (managed, plain):
            pb.spawn(work, nprocs=int(sys.argv[1]))

"""Steps for ever, of 50 ms. Usage: torch|exchange SLOW_RANK"""

import os
import sys
import time
from pathlib import Path

import pjrt_bridge as pb

rank, meet = int(os.environ["RANK"]), pb.barrier
if sys.argv[1] == "torch":
    import torch

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))

    def meet():
        model(torch.ones(8)).sum().backward()


def augment():
    time.sleep(0.005)


while True:
    time.sleep(0.05)
    if rank == int(sys.argv[2]):
        augment()
    meet()
    Path("running").touch()

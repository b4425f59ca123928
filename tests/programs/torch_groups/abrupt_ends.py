"""Jobs that end straight after a collective, whatever they leave alive. Usage: LAUNCHES WORKERS PRELOAD"""

import sys

import torch
import torch._dynamo  # Before the group is made, which is what exposes torch's deadlock.
import torch.distributed as dist

import pjrt_bridge as pb

kept = []


def work(rank, keeps_module, destroys_group):
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    kept.append(keeps_module and model)
    model(torch.ones(8)).sum().backward()
    dist.all_reduce(torch.ones(3))
    if destroys_group:
        dist.destroy_process_group()


if __name__ == "__main__":
    launches, workers = map(int, sys.argv[1:3])
    options = {"nprocs": workers, "preload": sys.argv[3] != "False", "timeout": 90}
    print(sum(len(pb.spawn(work, (n % 2, n % 5 < 4), **options)) for n in range(launches)))

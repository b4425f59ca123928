"""The job that every launcher starts: DDP to its first optimizer step.

Usage: ddp_job.py (pjrt-bridge | spawn | forkserver) LAUNCHES, or ddp_job.py worker START_TIME
Rank 0 prints a line of JSON for each launch.
"""

import json
import multiprocessing
import os
import socket
import sys
import time

import psutil
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

WORKERS = 8


def work(rank: int, started: float, caller: int) -> None:
    dist.init_process_group("gloo", rank=rank, world_size=WORKERS)
    model = DistributedDataParallel(torch.nn.Linear(32, 32))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.ones(8, 32)).sum().backward()
    optimizer.step()
    last_step = torch.tensor(time.time() - started, dtype=torch.float64)
    dist.all_reduce(last_step, dist.ReduceOp.MAX)
    if rank == 0:
        family = psutil.Process(caller).children(recursive=True)
        megabytes = sum(process.memory_full_info().pss for process in family) / 1e6
        print(json.dumps({"seconds": last_step.item(), "megabytes": megabytes}), flush=True)
    dist.barrier()
    del model, optimizer  # Before the group, or the peers would meet torch's deadlock.
    dist.destroy_process_group()


def launch(launcher: str) -> None:
    arguments = (time.time(), os.getpid())
    if launcher == "pjrt-bridge":
        import pjrt_bridge as pb

        pb.spawn(work, arguments, WORKERS, accelerator="cpu")
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        os.environ.setdefault("MASTER_PORT", str(probe.getsockname()[1]))
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    multiprocessing.set_forkserver_preload(["numpy", "torch", "torch._dynamo"])
    torch.multiprocessing.start_processes(work, arguments, WORKERS, start_method=launcher)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    if sys.argv[1] == "worker":
        work(int(os.environ["RANK"]), float(sys.argv[2]), os.getppid())
    else:
        for _ in range(int(sys.argv[2])):
            launch(sys.argv[1])

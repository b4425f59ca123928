"""What the scripts share: their command line, and the report of their first step.

Usage: SCRIPT (pjrt-bridge | spawn | forkserver) WORKERS LAUNCHES, or SCRIPT worker START_TIME
Rank 0 prints a line of JSON for each launch.
"""

import json
import multiprocessing
import os
import socket
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist


def report(started: float, caller: int) -> None:
    """Called by every worker after its first step."""
    last_step = torch.tensor(time.time() - started, dtype=torch.float64)
    dist.all_reduce(last_step, dist.ReduceOp.MAX)
    if dist.get_rank() == 0:
        print(
            json.dumps({"seconds": last_step.item(), "megabytes": _megabytes(caller)}), flush=True
        )
    dist.barrier()


def _megabytes(caller: int) -> float:
    import psutil

    family = psutil.Process(caller).children(recursive=True)
    return float(sum(process.memory_full_info().pss for process in family)) / 1e6


def _enter(rank: int, count: int, train: Callable[[float, int], None], started: float) -> None:
    """mp.spawn sets no variables, and pjrt-bridge has set these already."""
    os.environ.update(dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)))
    os.environ.update(dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(count)))
    train(started, int(os.environ["BENCHMARK_CALLER"]))


def _launch(launcher: str, count: int, train: Callable[[float, int], None]) -> None:
    arguments = (count, train, time.time())
    if launcher == "pjrt-bridge":
        import pjrt_bridge as pb

        pb.spawn(_enter, arguments, count, accelerator="cpu")
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        os.environ.setdefault("MASTER_PORT", str(probe.getsockname()[1]))
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    torch.multiprocessing.start_processes(_enter, arguments, count, start_method=launcher)  # type: ignore[no-untyped-call]


def main(train: Callable[[float, int], None], preloads: list[str]) -> None:
    """`preloads` are what our template comes to hold for the script, for `forkserver`."""
    launcher, *numbers = sys.argv[1:]
    if launcher == "worker":
        train(float(numbers[0]), os.getpid())
        return
    os.environ["BENCHMARK_CALLER"] = str(os.getpid())
    multiprocessing.set_forkserver_preload(["numpy", "torch", "torch._dynamo", *preloads])
    for _ in range(int(numbers[1])):
        _launch(launcher, int(numbers[0]), train)

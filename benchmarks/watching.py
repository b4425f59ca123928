"""What watching for stalls costs a training step."""

import os
import statistics
import time
from pathlib import Path

import pjrt_bridge as pb
from measuring import Row

STEPS = 300


def _train(rank: int) -> float:
    """The seconds for each step that the watcher runs. Whole steps vary by far more than that,
    so they could not show it. It holds the GIL while it runs, so all its time counts.
    """
    import psutil
    import torch

    from pjrt_bridge.integrations.torch import process_group

    def thread_seconds() -> dict[int, float]:
        ids = (thread.id for thread in psutil.Process().threads())
        return {
            n: int(Path(f"/proc/self/task/{n}/schedstat").read_text().split()[0]) / 1e9 for n in ids
        }

    with process_group():
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
        name = Path("/proc/self/comm").read_text()
        others = thread_seconds().keys() - {os.getpid()}
        (watcher,) = (n for n in others if Path(f"/proc/self/task/{n}/comm").read_text() == name)
        before = thread_seconds()[watcher]
        for _ in range(STEPS):
            ends = time.perf_counter() + 0.009
            while time.perf_counter() < ends:
                pass
            model(torch.ones(64)).sum().backward()
        spent = thread_seconds()[watcher] - before
        pb.barrier()
    return spent / STEPS


def measure(rounds: int) -> list[Row]:
    costs = [sum(pb.spawn(_train, nprocs=2, accelerator="cpu")) for _ in range(rounds)]
    work = "Watching for stalls, for each 10 ms DDP step of 2 workers"
    return [Row(work, "µs", statistics.median(costs) * 1e6, "1% of the step", 100, 1)]

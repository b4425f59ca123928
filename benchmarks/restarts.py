"""The time from a worker's death to the next DDP step.

As a script it is the job. Usage: restarts.py FILE
"""

import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist

from measuring import COMMAND, Row, output_of

DEATHS = 3


def job(time_of_death: Path) -> None:
    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    store, rank, size = next(dist.rendezvous("env://"))
    # torchrun's store outlives an attempt, and its keys would mislead the next.
    store = dist.PrefixStore(str(attempt), store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.ones(8, 32)).sum().backward()
    optimizer.step()
    if rank == 1 and attempt > 0:
        print(time.time() - float(time_of_death.read_text()), flush=True)
    if rank == 1 and attempt < DEATHS:
        time_of_death.write_text(str(time.time()))
        os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()
    del model, optimizer  # Before the group, or the peer would meet torch's deadlock.
    dist.destroy_process_group()


def milliseconds(rounds: int, *launcher: str) -> float:
    with tempfile.NamedTemporaryFile() as file:
        command = [*launcher, "--nproc-per-node=2", f"--max-restarts={DEATHS}", __file__, file.name]
        printed = "".join(output_of(*command) for _ in range(rounds))
    return 1000 * statistics.median(map(float, printed.split()))


def measure(rounds: int) -> Iterator[Row]:
    ours = milliseconds(rounds, COMMAND, "run", "--accelerator=cpu")
    peer = milliseconds(rounds, sys.executable, "-m", "torch.distributed.run")
    yield Row("From a death to the next step, 2 workers", "ms", ours, "torchrun", peer, 5)


if __name__ == "__main__":
    job(Path(sys.argv[1]))

"""What a gigabyte costs as an argument of 8 workers, and as a result.

Usage, for one measurement: large_values.py (pjrt-bridge | mp.spawn | result) MEGABYTES
"""

import json
import multiprocessing
import resource
import sys
import time
from collections.abc import Iterator
from typing import Any

import psutil

from measuring import Row, json_of, medians

WORKERS = 8
MEGABYTES = 1000
LIMIT = 1.2 * MEGABYTES


def tensor_of(rank: int, megabytes: int) -> Any:
    import torch

    return torch.ones(megabytes * 250_000)


def read(rank: int, tensor: Any, barrier: Any, reports: Any) -> None:
    assert tensor.min() == 1
    arrived = time.time()
    barrier.wait()  # So that the pages which they share are counted once.
    memory = psutil.Process().memory_full_info()
    passing_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - memory.rss
    reports.put((arrived, memory.pss + max(passing_peak, 0)))
    barrier.wait()


def measure_once(launcher: str, megabytes: int) -> dict[str, float]:
    import torch

    import pjrt_bridge as pb

    if launcher == "result":
        before = psutil.Process().memory_info().rss
        (result,) = pb.spawn(tensor_of, [megabytes], accelerator="cpu")
        assert result.min() == 1
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return {"megabytes": (peak - before) / 1e6}
    context = multiprocessing.get_context("spawn")
    arguments = (
        tensor_of(0, megabytes),
        context.Barrier(WORKERS),
        reports := context.SimpleQueue(),
    )
    started = time.time()
    if launcher == "pjrt-bridge":
        pb.spawn(read, arguments, WORKERS, accelerator="cpu")
    else:
        torch.multiprocessing.spawn(read, arguments, WORKERS)  # type: ignore[no-untyped-call]
    times, sizes = zip(*(reports.get() for _ in range(WORKERS)), strict=True)
    return {"seconds": max(times) - started, "megabytes": sum(sizes) / 1e6}


def measure(rounds: int) -> Iterator[Row]:
    def once(launcher: str, figure: str, megabytes: int = MEGABYTES) -> float:
        return float(json_of(sys.executable, __file__, launcher, megabytes)[figure])

    found = medians(
        rounds,
        ours=lambda: 1000 * once("pjrt-bridge", "seconds"),
        peer=lambda: 1000 * once("mp.spawn", "seconds"),
    )
    work = "A 1 GB tensor read by 8 workers"
    yield Row(f"{work}, first launch", "ms", found["ours"], "`mp.spawn`", found["peer"], 1)
    added = once("pjrt-bridge", "megabytes") - once("pjrt-bridge", "megabytes", 1)
    yield Row(f"{work}, memory added", "MB", added, "limit", LIMIT, 1)
    yield Row(
        "A 1 GB result, the caller's peak", "MB", once("result", "megabytes"), "limit", LIMIT, 1
    )


if __name__ == "__main__":
    print(json.dumps(measure_once(sys.argv[1], int(sys.argv[2]))))

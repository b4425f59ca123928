"""Our exchanges on one host, beside gloo's, in the same workers."""

import statistics
import time
from collections.abc import Callable

import torch.distributed as dist

import pjrt_bridge as pb
from measuring import DEADLINE, Row
from pjrt_bridge.integrations.torch import process_group

CALLS = 200


def _microseconds(call: Callable[[], object]) -> float:
    call()  # Also lines the ranks up.
    started = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - started) / CALLS * 1e6


def _time_calls(rank: int, samples: int) -> list[float]:
    value = {"rank": rank, "loss": 0.25}
    gathered = [None] * pb.world_size()
    calls: list[Callable[[], object]] = [
        pb.barrier,
        dist.barrier,
        lambda: pb.all_gather(value),
        lambda: dist.all_gather_object(gathered, value),
    ]
    with process_group("gloo"):
        taken = [[_microseconds(call) for call in calls] for _ in range(samples)]
    return [statistics.median(column) for column in zip(*taken, strict=True)]


def measure(rounds: int) -> list[Row]:
    rows = []
    for count in (2, 8):
        times = pb.spawn(_time_calls, [rounds], count, accelerator="cpu", timeout=DEADLINE)[0]
        workers = f"{count} workers"
        rows += [
            Row(f"`barrier`, {workers}", "µs", times[0], "gloo's `barrier`", times[1], 2),
            Row(
                f"Small `all_gather`, {workers}", "µs", times[2], "`all_gather_object`", times[3], 2
            ),
        ]
    return rows

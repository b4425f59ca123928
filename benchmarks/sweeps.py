"""A sweep of torch trials, each in a new process, beside Ray and ProcessPoolExecutor."""

import concurrent.futures
import importlib
import multiprocessing
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # Every trial's process imports this file, and needs none of the harness.
    from measuring import Row

AT_ONCE = 2


def trial(rate: float) -> float:
    import torch

    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    loss = model(torch.ones(8)).square()
    loss.backward()
    optimizer.step()
    return float(loss.item())


def _seconds_each(sweep: Callable[[list[float]], object], count: int) -> float:
    """After one trial for each slot, so that no launcher's own start is counted."""
    sweep([0.1] * AT_ONCE)
    began = time.perf_counter()
    sweep([0.1] * count)
    return (time.perf_counter() - began) / count


def ours() -> float:
    import pjrt_bridge as pb

    with pb.DevicePool("cpu", AT_ONCE) as pool:
        return _seconds_each(lambda rates: [*pool.map(trial, rates)], 120)


def with_executor() -> float:
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(AT_ONCE, context, max_tasks_per_child=1) as pool:
        return _seconds_each(lambda rates: [*pool.map(trial, rates)], 6)


def with_ray() -> float:
    ray: Any = importlib.import_module("ray")
    ray.init(num_cpus=AT_ONCE, include_dashboard=False, _node_ip_address="127.0.0.1")
    remote = ray.remote(max_calls=1)(trial)
    return _seconds_each(lambda rates: ray.get([*map(remote.remote, rates)]), 6)


MEASURES = {"ours": ours, "`ProcessPoolExecutor`": with_executor, "Ray": with_ray}


def measure(rounds: int) -> list["Row"]:
    from measuring import Row, medians, offline_seconds

    took = medians(rounds, **{name: partial(offline_seconds, __file__, name) for name in MEASURES})
    return [
        Row("A torch trial in a new process", "ms", took["ours"] * 1e3, peer, took[peer] * 1e3, 20)
        for peer in [*MEASURES][1:]
    ]


if __name__ == "__main__":
    print(MEASURES[sys.argv[1]](), flush=True)

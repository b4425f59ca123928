"""A small call to 2 workers that last, beside Ray's and Monarch's actors."""

import importlib
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from measuring import Row, medians, offline_seconds

CALLS = 2000


def echo(rank: int, value: int) -> int:
    return value


def _median_seconds(work: Callable[[], object], count: int) -> float:
    samples = []
    for _ in range(count + count // 4):
        began = time.perf_counter()
        work()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples[count // 4 :])


def ours() -> float:
    import pjrt_bridge as pb

    with pb.Group(2, accelerator="cpu") as group:
        return _median_seconds(lambda: group.run(echo, (1,)), CALLS)


def with_ray() -> float:
    ray: Any = importlib.import_module("ray")
    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")

    class Echo:
        def echo(self, value: int) -> int:
            return value

    actors = [ray.remote(Echo).remote() for _ in range(2)]
    return _median_seconds(lambda: ray.get([actor.echo.remote(1) for actor in actors]), CALLS)


def with_monarch() -> float:
    monarch: Any = importlib.import_module("monarch.actor")

    class Echo(monarch.Actor):  # type: ignore[misc]
        @monarch.endpoint  # type: ignore[untyped-decorator]
        def echo(self, value: int) -> int:
            return value

    actors = monarch.this_host().spawn_procs(per_host={"cpus": 2}).spawn("echo", Echo)
    return _median_seconds(lambda: actors.echo.call(1).get(), CALLS)


def _touch_torch(rank: int) -> None:
    import torch

    torch.ones(1)


def _until_first_result(through_group: bool) -> float:
    import pjrt_bridge as pb

    def once() -> None:
        if through_group:
            with pb.Group(2, accelerator="cpu", preload="torch") as group:
                group.run(_touch_torch)
        else:
            pb.spawn(_touch_torch, nprocs=2, accelerator="cpu", preload="torch")

    return _median_seconds(once, 12)


MEASURES: dict[str, Callable[[], float]] = {
    "ours": ours,
    "Ray's actors": with_ray,
    "Monarch's actors": with_monarch,
    "group": lambda: _until_first_result(True),
    "spawn": lambda: _until_first_result(False),
}


def measure(rounds: int) -> list[Row]:
    took = medians(rounds, **{name: partial(offline_seconds, __file__, name) for name in MEASURES})
    call, warm = "A small call to a group of 2", "A warm group with torch: open, call, close"
    return [
        *(
            Row(call, "µs", took["ours"] * 1e6, peer, took[peer] * 1e6, 5)
            for peer in ("Ray's actors", "Monarch's actors")
        ),
        Row(warm, "ms", took["group"] * 1e3, "a later `spawn`", took["spawn"] * 1e3, 0.9),
    ]


if __name__ == "__main__":
    print(MEASURES[sys.argv[1]](), flush=True)

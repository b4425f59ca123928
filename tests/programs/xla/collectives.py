"""Runs each of xm's collectives on 2 replicas, eagerly or compiled, and prints rank 1's results."""

import sys

import pytest
import torch
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr
from torch_xla.core.xla_model import all_reduce  # Bound before the worker is set up.

import pjrt_bridge as pb
from pjrt_bridge.integrations import torch_xla as xmp

SUM = xm.REDUCE_SUM


def broadcast(x):
    xm.collective_broadcast([x], root_ordinal=1)
    return x


def into(size, collective):
    def call(x):
        output = x.new_zeros(size)
        collective(x, output)
        return output

    return call


COLLECTIVES = {
    "sum": lambda x: all_reduce(SUM, x),
    "mean": lambda x: all_reduce(SUM, x, 0.5),
    "max of a list": lambda x: all_reduce(xm.REDUCE_MAX, [x + 1, x])[1],
    "groups": lambda x: all_reduce(SUM, x, groups=[[0], [1]]),
    "broadcast": broadcast,
    "gather": lambda x: xm.all_gather(x),
    "gather unpinned": lambda x: xm.all_gather(x, pin_layout=False),
    "gather a list": lambda x: xm.all_gather([x + 1, x], pin_layout=False)[1],
    "gather into": into(4, lambda x, out: xm.all_gather(x, output=out)),
    "scatter": lambda x: xm.reduce_scatter(SUM, x, 1.0, 0, 2),
    "scatter a list": lambda x: xm.reduce_scatter(SUM, [x + 1, x], 1.0, 0, 2)[1],
    "scatter into": into(1, lambda x, out: xm.reduce_scatter(SUM, x, 1.0, 0, 2, output=out)),
    "scatter into a list": into(
        1, lambda x, out: xm.reduce_scatter(SUM, [x], 1.0, 0, 2, output=[out])
    ),
    "all to all": lambda x: xm.all_to_all(x, 0, 0, 2),
    "permute": lambda x: xm.collective_permute(x, [[0, 1]]),
}


def work(rank, compiled):
    def own():
        return torch.tensor([1.0, 2.0], device="xla") + 10 * rank

    def prepare(function):
        torch.compiler.reset()
        return torch.compile(function, backend="openxla") if compiled else function

    results = {}
    for name, collective in COLLECTIVES.items():
        step = prepare(lambda x, collective=collective: collective(x * 2) / 2)
        step(own() + 5)  # A graph that kept these values would be wrong for the next.
        results[name] = step(own()).tolist()
    leaf = own().requires_grad_()
    prepare(lambda x: (all_reduce(SUM, x * 2) * (rank + 1)).sum())(leaf).backward()
    results["gradient"] = leaf.grad.tolist()

    functional = torch.ops._c10d_functional
    for local_if_allowed in (
        lambda x: xm.send(x, 1),
        lambda x: xr.use_spmd(),
        lambda x: functional.all_reduce(x, "sum", "0"),
        lambda x: functional.all_gather_into_tensor(x, 2, ""),
    ):
        with pytest.raises(RuntimeError, match="does not span processes"):
            prepare(local_if_allowed)(own())
    results["rendezvous"] = xm.rendezvous("tag", b"x" * rank)
    results["mesh_reduce"] = xm.mesh_reduce("tag", pb.global_ordinal() + 1, sum)
    return results


if __name__ == "__main__":
    print(xmp.spawn(work, (sys.argv[1] == "compiled",), nprocs=2)[1])

"""The "xla" backend of torch.distributed on CPU: XLA tensors are staged through gloo."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_xla.distributed import xla_backend

# Each writes its results into its first argument.
_COLLECTIVES = (
    "allreduce",
    "allreduce_coalesced",
    "broadcast",
    "reduce",
    "allgather",
    "_allgather_base",
    "gather",
    "scatter",
    "reduce_scatter",
    "_reduce_scatter_base",
    "alltoall",
    "alltoall_base",
)


def register() -> None:
    dist.Backend.register_backend("xla", _StagedGroup, devices=["cpu", "xla"])


def _on_cpu(value: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu().contiguous(), value)


def _copy_back(targets: Any, staged: Any) -> None:
    with torch.no_grad():
        for target, result in zip(tree_leaves(targets), tree_leaves(staged), strict=True):
            target.copy_(result)


class _Receipt(dist.Work):
    """Waits only when asked to, so that two ranks can both post a receive before they send."""

    def __init__(self, finish: Callable[[], None]) -> None:
        super().__init__()
        self._finish: Callable[[], None] | None = finish

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._finish:
            self._finish()
        self._finish = None
        return True


class _StagedGroup(dist.ProcessGroup):
    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._gloo: Any = dist.ProcessGroupGloo(store, rank, size, timeout)
        self._name = ""

    def getBackendName(self) -> str:
        return "xla"

    def _set_group_name(self, name: str) -> None:
        self._name = name

    @property
    def group_name(self) -> Any:
        return self._name

    def barrier(self, *args: Any, **kwargs: Any) -> Any:
        return self._gloo.barrier()

    def send(self, tensors: list[torch.Tensor], *args: Any) -> Any:
        return self._gloo.send(_on_cpu(tensors), *args)

    def recv(self, tensors: list[torch.Tensor], *args: Any) -> Any:
        staged = _on_cpu(tensors)
        work = self._gloo.recv(staged, *args)

        def finish() -> None:
            work.wait()
            _copy_back(tensors, staged)

        return _Receipt(finish)


def _staged(name: str) -> Callable[..., Any]:
    def collective(group: _StagedGroup, outputs: Any, *args: Any) -> Any:
        staged = _on_cpu(outputs)
        getattr(group._gloo, name)(staged, *_on_cpu(args)).wait()
        _copy_back(outputs, staged)
        return xla_backend._ret_work(tree_leaves(outputs))

    return collective


for _name in _COLLECTIVES:
    setattr(_StagedGroup, _name, _staged(_name))

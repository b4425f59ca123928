"""Makes `xm`'s collectives and `xr`'s counts span a job's CPU processes.

Left alone, each process believes that it is the whole world. The replacements sit below `xm`, in
torch_xla's compiled module, so they hold however a script imported its functions. Every one is a
local computation on the values of all replicas; any that is not replaced raises.
"""

import functools
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr
from torch._dynamo.decorators import skip
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch._subclasses.fake_tensor import is_fake

import pjrt_bridge as pb
from pjrt_bridge._errors import make_error

Tensor = torch.Tensor
Groups = list[list[int]]

_REDUCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": torch.add,
    "mul": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
}
_FORMS = ("", "_out", "_coalesced", "_coalesced_out")
# Each of xm's collectives, and everything by which it leaves Python.
_ROUTES = {
    "all_reduce": {"_xla_all_reduce", "_xla_all_reduce_inplace", "_c10d_functional"},
    "all_gather": {f"_xla_all_gather{form}" for form in _FORMS},
    "reduce_scatter": {f"_xla_reduce_scatter{form}" for form in _FORMS},
    "all_to_all": {"_xla_all_to_all"},
    "collective_permute": {"_xla_collective_permute"},
    "send": {"_xla_send"},
    "recv": {"_xla_recv"},
}
_FUNCTIONAL = ("all_gather_into_tensor", "reduce_scatter_tensor", "all_to_all_single")

_gloo: Any = None
_library: Any = None  # Its kernels last only as long as it does.


class _Exchange(torch.autograd.Function):
    """From this replica's CPU tensor to every replica's, stacked in ordinal order."""

    @staticmethod
    def forward(ctx: Any, own: Tensor) -> Tensor:
        stacked = own.new_empty((pb.world_size(), *own.shape))
        if own.numel():  # As bytes, since gloo knows only some types.
            rows = [*stacked.view(pb.world_size(), -1).view(torch.uint8)]
            _gloo.allgather([rows], [own.contiguous().view(-1).view(torch.uint8)]).wait()
        return stacked

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return _exchange(gradients[0])[:, pb.global_ordinal()].sum(0)


def _exchange(value: Tensor) -> Tensor:
    return _Exchange.apply(value.cpu())  # type: ignore[no-any-return, no-untyped-call]


def _of_own_group(value: Tensor, groups: Groups) -> tuple[list[Tensor], int]:
    """The values of this replica's group, and its position among them."""
    everyone, ordinal = _exchange(value), pb.global_ordinal()
    for group in groups or [[*range(pb.world_size())]]:
        if ordinal in group:
            return [everyone[member] for member in group], [*group].index(ordinal)
    raise pb.InvalidArgumentError(f"Replica {ordinal} is in none of the groups {groups}.")


def _reduced(kind: str, values: list[Tensor], scale: float) -> Tensor:
    if kind not in _REDUCTIONS:
        _refuse(f"The reduction {kind!r}")
    total = functools.reduce(_REDUCTIONS[kind], values)
    return total.clone() if scale == 1 else (total * scale).to(total.dtype)


def _computed(values: list[Tensor]) -> list[Tensor]:
    """Computes lazy tensors in one graph, where reading each would take a graph of its own."""
    torch_xla._XLAC._xla_sync_multi(values, devices=[], wait=True)
    return values


def _write(outputs: list[Tensor], *results_and_token: Any) -> Any:
    *results, token = results_and_token
    with torch.no_grad():
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result)
    return token


def _all_reduce(kind: str, value: Tensor, scale: float, groups: Groups, *_: Any) -> Tensor:
    return _reduced(kind, _of_own_group(value, groups)[0], scale).to(value.device)


def _all_reduce_inplace(kind: str, values: list[Tensor], *args: Any) -> None:
    with torch.no_grad():
        for value in _computed(values):
            value.copy_(_all_reduce(kind, value, *args))


def _all_gather(value: Tensor, dim: int, count: int, groups: Groups, *_: Any) -> Tensor:
    return torch.cat(_of_own_group(value, groups)[0], dim).to(value.device)


def _all_gather_out(output: Tensor, value: Tensor, token: Any, *args: Any) -> Any:
    return _all_gather_coalesced_out([output], [value], token, *args)


def _all_gather_coalesced(values: list[Tensor], token: Any, *args: Any) -> list[Any]:
    return [*(_all_gather(value, *args) for value in _computed(values)), token]


def _all_gather_coalesced_out(outputs: list[Tensor], *args: Any) -> Any:
    return _write(outputs, *_all_gather_coalesced(*args))


def _own_part(value: Tensor, dim: int, count: int, members: int, position: int) -> Tensor:
    if count != members or value.shape[dim] % count:
        raise pb.InvalidArgumentError(
            f"Cannot split {value.shape[dim]} rows into {count} parts for {members} replicas."
        )
    return value.chunk(count, dim)[position]


def _reduce_scatter(
    kind: str,
    value: Tensor,
    token: Any,
    scale: float,
    dim: int,
    count: int,
    groups: Groups,
    *_: Any,
) -> tuple[Tensor, Any]:
    values, position = _of_own_group(value, groups)
    part = _own_part(_reduced(kind, values, scale), dim, count, len(values), position)
    return part.to(value.device), token


def _reduce_scatter_out(kind: str, output: Tensor, *args: Any) -> Any:
    return _write([output], *_reduce_scatter(kind, *args))


def _reduce_scatter_coalesced(kind: str, values: list[Tensor], token: Any, *args: Any) -> list[Any]:
    return [*(_reduce_scatter(kind, value, token, *args)[0] for value in _computed(values)), token]


def _reduce_scatter_coalesced_out(kind: str, outputs: list[Tensor], *args: Any) -> Any:
    return _write(outputs, *_reduce_scatter_coalesced(kind, *args))


def _all_to_all(
    value: Tensor, token: Any, split: int, concat: int, count: int, groups: Groups, *_: Any
) -> tuple[Tensor, Any]:
    values, position = _of_own_group(value, groups)
    parts = [_own_part(each, split, count, len(values), position) for each in values]
    return torch.cat(parts, concat).to(value.device), token


def _collective_permute(value: Tensor, token: Any, pairs: Groups) -> tuple[Tensor, Any]:
    sources = [source for source, target in pairs if target == pb.global_ordinal()]
    return _exchange(value)[sources].sum(0).to(value.dtype).to(value.device), token


def _refuse(what: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise make_error(
        pb.StatusCode.UNIMPLEMENTED,
        f"{what} does not span processes on CPU.",
        "Use xm's all_reduce, all_gather, reduce_scatter, all_to_all or collective_permute, or "
        "call torch.distributed outside torch.compile.",
    )


def _functional_all_reduce(value: Tensor, kind: str, group_name: str) -> Tensor:
    if group_name or is_fake(value):  # xm.all_reduce names none, and is never traced.
        _refuse("torch's functional all_reduce")
    return _all_reduce(kind, value, 1, [])


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    f"_xla{replacement.__name__}": replacement
    for replacement in (
        _all_reduce,
        _all_reduce_inplace,
        _all_gather,
        _all_gather_out,
        _all_gather_coalesced,
        _all_gather_coalesced_out,
        _reduce_scatter,
        _reduce_scatter_out,
        _reduce_scatter_coalesced,
        _reduce_scatter_coalesced_out,
        _all_to_all,
        _collective_permute,
    )
}
_COUNTS = {"_xla_get_process_index": pb.process_index, "_xla_get_num_processes": pb.process_count}


def _leave_out_of_graphs(function: Any) -> None:
    """A compiled graph cannot hold a call to gloo, so torch.compile must end it at this function.

    torch.compiler.disable would return a wrapper, which a script's earlier import would bypass.
    """
    skip(function)
    set_code_exec_strategy(function.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))


def _check_unchanged() -> None:
    """A collective that took a route that we do not replace would stay in its own process."""
    changed = [name for name in _COUNTS if not hasattr(torch_xla._XLAC, name)]
    for name, known in _ROUTES.items():
        used = getattr(xm, name).__code__.co_names if hasattr(xm, name) else ()
        if {each for each in used if each.startswith(("_xla", "_c10d"))} != known:
            changed.append(f"xm.{name}")
    if changed:
        raise pb.FailedPreconditionError(
            f"Cannot make collectives span processes on CPU: torch_xla {torch_xla.__version__} has "
            f"changed {', '.join(changed)}.",
            'Install the version that the "xla" extra names, or upgrade pjrt-bridge.',
        )


def install(store: dist.Store, timeout: timedelta) -> None:
    global _gloo, _library
    if pb.world_size() == 1:
        return
    _check_unchanged()
    _gloo = dist.ProcessGroupGloo(store, pb.global_ordinal(), pb.world_size(), timeout)
    compiled = torch_xla._XLAC
    _leave_out_of_graphs(xm.collective_broadcast)  # It would warn of calls that it cannot trace.
    for function, routes in _ROUTES.items():
        _leave_out_of_graphs(getattr(xm, function))
        for name in routes - {"_c10d_functional"}:
            refusal = functools.partial(_refuse, f"xm.{function}")
            setattr(compiled, name, _REPLACEMENTS.get(name, refusal))

    _library = torch.library.Library("_c10d_functional", "IMPL")  # type: ignore[no-untyped-call]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That a kernel is replaced.
        for key in ("XLA", "AutogradXLA"):
            _library.impl("all_reduce", _functional_all_reduce, key, allow_override=True)
        for name in _FUNCTIONAL:
            refusal = functools.partial(_refuse, f"torch's functional {name}")
            _library.impl(name, refusal, "XLA", allow_override=True)

    xr._WORLD_SIZE, xr._ORDINAL = pb.world_size(), pb.global_ordinal()
    for name, count in _COUNTS.items():
        setattr(compiled, name, count)
    xr.global_device_count = pb.world_size
    xr.host_index = pb.host_index
    xr.use_spmd = functools.partial(_refuse, "SPMD")

"""Readying a DDP module to go on after a call that was cut short."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from pjrt_bridge._errors import FailedPreconditionError, InvalidArgumentError
from pjrt_bridge._frameworks.framework import required
from pjrt_bridge._frameworks.torch import cutting, groups
from pjrt_bridge._launcher.control.planning import warn

# By each module, how many calls had been cut short when it was last mended.
_mended_after: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def ddp_modules_in(modules: Iterable[object]) -> list[Any]:
    """With those inside them, as inside what `torch.compile` returns."""
    found: dict[Any, None] = {}
    for module in modules:
        if not isinstance(module, torch.nn.Module):
            raise InvalidArgumentError(
                f"ensure_process_group takes modules, not a {type(module).__name__}.",
                "Pass the DistributedDataParallel module, and a backend as backend=.",
            )
        found |= {m: None for m in module.modules() if isinstance(m, DistributedDataParallel)}
    return [*found]


def mend(module: Any) -> None:
    group = module.process_group
    is_live = group in required(required(dist.distributed_c10d, "_world"), "pg_map")
    if is_live and _mended_after.get(module, 0) == cutting.cuts:
        return
    if not is_live and group.size() != dist.get_world_size():
        raise FailedPreconditionError(
            f"This DDP module had a group of {group.size()} ranks, and the new default group has "
            f"{dist.get_world_size()}.",
            "Make its subgroup again, and wrap its `.module` in a new DistributedDataParallel.",
        )
    group = group if is_live else dist.group.WORLD
    required(module, "_update_process_group")(group)  # It also forgets an unfinished backward pass.
    groups.ddp_modules.get(module, [None])[0] = group
    _agree_on_weights(module, group)
    _mended_after[module] = cutting.cuts


@torch.no_grad()
def _agree_on_weights(module: Any, group: Any) -> None:
    """DDP averages only gradients, so replicas that differ once would differ for good."""
    ignored = getattr(module, "parameters_to_ignore", ())
    weights = [each for name, each in module.module.named_parameters() if name not in ignored]
    sums = torch.stack([_checksum(each).to(weights[0].device) for each in weights])
    extremes = torch.stack([sums, -sums])
    dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
    if not torch.equal(extremes[0], -extremes[1]):
        for each in weights:
            dist.broadcast(each, dist.get_global_rank(group, 0), group)
        warn(
            "The ranks' weights differed, since some had taken a step that others had not. All now "
            "have the first rank's. Their optimizers and schedulers may still differ: load those "
            "from one rank, or from a checkpoint."
        )


def _checksum(tensor: torch.Tensor) -> torch.Tensor:
    """Of its bits, so that it is exact, and NaN equals itself."""
    kind = {1: torch.uint8, 2: torch.int16}.get(tensor.element_size(), torch.int32)
    return tensor.reshape(-1).view(kind).sum()

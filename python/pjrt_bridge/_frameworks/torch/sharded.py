"""Results that are spread over ranks. Only some ranks may return one, so none can be gathered."""

import sys
from typing import Any

from pjrt_bridge._frameworks.framework import RefusedError


def whole(tensor: Any) -> Any:
    """A distributed tensor as an ordinary one, if this rank has all of it. Any other as it is."""
    if type(tensor) is sys.modules["torch"].Tensor:
        return tensor
    if _is(tensor, "torch.distributed.tensor", "DTensor"):
        local, mesh = tensor.detach().to_local(), tensor.device_mesh
        is_spread = mesh.get_coordinate() is None or any(
            not placement.is_replicate() and mesh.size(axis) > 1
            for axis, placement in enumerate(tensor.placements)
        )
        if is_spread:
            raise _refusal()
        return whole(local).detach().requires_grad_(tensor.requires_grad)
    if _is(tensor, "torch.distributed._shard.sharded_tensor", "ShardedTensor"):
        shards = tensor.local_shards()
        if len(shards) != 1 or shards[0].tensor.shape != tensor.size():
            raise _refusal()
        return shards[0].tensor
    if _is(tensor, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"):
        return tensor.wait()  # Its collective has begun, and may not have filled it yet.
    return tensor


def _is(tensor: Any, module: str, name: str) -> bool:
    return isinstance(tensor, getattr(sys.modules.get(module), name, ()))


def _refusal() -> RefusedError:
    return RefusedError(
        "this rank has only its own part of it.",
        "Call a DTensor's full_tensor() or a ShardedTensor's gather() on every rank, and return "
        "that. For a model, use torch.distributed.checkpoint.state_dict.get_model_state_dict with "
        "StateDictOptions(full_state_dict=True). For just this rank's part, return to_local().",
    )

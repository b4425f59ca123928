"""Pickling torch's tensors."""

import operator
from typing import Any


class TensorReducer:
    """A pickler's `reducer_override`. With `on_cpu`, reading the pickle wakes no driver."""

    def __init__(self, torch: Any, on_cpu: bool) -> None:
        self._torch = torch
        self._on_cpu = on_cpu
        self._storages: dict[tuple[object, ...], object] = {}

    def __call__(self, obj: Any) -> Any:
        torch = self._torch
        kind = type(obj)
        if kind is torch.storage.TypedStorage:
            return self._share(obj)
        # A Parameter comes back here with its data.
        is_tensor = issubclass(kind, torch.Tensor) and kind is not torch.nn.Parameter
        if self._on_cpu and is_tensor and obj.device.type not in ("cpu", "meta"):
            return _same_as(obj.detach().cpu().requires_grad_(obj.requires_grad))
        return NotImplemented

    def _share(self, storage: Any) -> Any:
        """torch wraps a storage anew for each view, so pickle would write it once for each."""
        memory = storage._untyped_storage
        if memory.device.type == "meta" or memory.nbytes() == 0:
            return NotImplemented
        key = (memory.device, memory.data_ptr(), memory.nbytes(), storage.dtype)
        first = self._storages.setdefault(key, storage)
        return NotImplemented if first is storage else _same_as(first)


def _same_as(value: object) -> tuple[Any, ...]:
    return operator.getitem, ((value,), 0)

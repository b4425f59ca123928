"""How torch's tensors travel. The unit is the storage, so that views stay views."""

import contextlib
import importlib
import operator
from typing import Any

from pjrt_bridge._frameworks.framework import SMALLEST_BLOCK, Journey, required

_PAGE_OFFSET = 64  # Of a large allocation: torch's alignment, after the header that malloc writes.


class TensorReducer:
    """A pickler's `reducer_override`."""

    def __init__(self, torch: Any, journey: Journey) -> None:
        self._torch = torch
        self._journey = journey
        self._reductions = importlib.import_module("torch.multiprocessing.reductions")
        self._storages: dict[tuple[object, ...], object] = {}

    def __call__(self, obj: Any) -> Any:
        torch = self._torch
        kind = type(obj)
        if kind is torch.storage.TypedStorage:
            return self._reduce_typed(obj)
        if kind is torch.UntypedStorage:
            return self._reduce_untyped(obj)
        # A Parameter comes back here with its data.
        is_tensor = issubclass(kind, torch.Tensor) and kind is not torch.nn.Parameter
        if self._journey.on_cpu and is_tensor and obj.device.type not in ("cpu", "meta"):
            return _same_as(obj.detach().cpu().requires_grad_(obj.requires_grad))
        return NotImplemented

    def _is_to_share(self, memory: Any) -> bool:
        if not self._journey.keep or memory.device.type != "cpu" or memory.nbytes() == 0:
            return False
        return self._journey.shares_all or bool(memory.is_shared())

    def _is_block(self, memory: Any) -> bool:
        is_large = memory.device.type == "cpu" and memory.nbytes() >= SMALLEST_BLOCK
        return bool(self._journey.write_block and is_large)

    def _reduce_typed(self, storage: Any) -> Any:
        """torch wraps a storage anew for each view, so pickle would write it once for each."""
        memory = required(storage, "_untyped_storage")
        if self._is_to_share(memory) or self._is_block(memory):
            return required(self._reductions, "rebuild_typed_storage"), (memory, storage.dtype)
        if memory.device.type == "meta" or memory.nbytes() == 0:
            return NotImplemented
        key = (memory.device, memory.data_ptr(), memory.nbytes(), storage.dtype)
        first = self._storages.setdefault(key, storage)
        return NotImplemented if first is storage else _same_as(first)

    def _reduce_untyped(self, memory: Any) -> Any:
        write_block = self._journey.write_block
        if self._is_to_share(memory):
            with contextlib.suppress(_PrivateMappingError):
                return self._share(memory)
        elif not self._is_block(memory):
            return NotImplemented
        assert write_block
        block = write_block(memory.data_ptr(), memory.nbytes(), _PAGE_OFFSET)
        return _from_block, (type(memory), block)

    def _share(self, memory: Any) -> Any:
        assert self._journey.keep
        self._journey.keep(memory)
        if memory.filename:
            return _from_file, (type(memory), memory.filename, memory.nbytes())
        try:
            rebuild, arguments = required(self._reductions, "reduce_storage")(memory)
        except OSError as error:  # torch calls a file that it has mapped privately shared too.
            raise _PrivateMappingError from error
        if rebuild is not required(self._reductions, "rebuild_storage_filename"):
            return rebuild, arguments
        # torch has counted one reader, who uncounts itself. Here there are any number.
        memory._shared_decref()
        return _from_counted_file, (rebuild, arguments)


class _PrivateMappingError(Exception):
    pass


def _from_block(storage_class: Any, block: Any) -> Any:
    return block.place(lambda: storage_class(block.size), storage_class.data_ptr)


def _from_file(storage_class: Any, path: str, size: int) -> Any:
    return storage_class.from_file(path, True, size)


def _from_counted_file(rebuild: Any, arguments: tuple[object, ...]) -> Any:
    memory = rebuild(*arguments)
    memory._shared_incref()
    return memory


def _same_as(value: object) -> tuple[Any, ...]:
    return operator.getitem, ((value,), 0)

"""How torch's tensors travel. The unit is the storage, so that views stay views."""

import contextlib
import functools
import importlib
import inspect
import operator
from typing import Any

from pjrt_bridge import native
from pjrt_bridge._frameworks.framework import SMALLEST_BLOCK, Journey, required

_PAGE_OFFSET = 64  # Of a large allocation: torch's alignment, after the header that malloc writes.
_GPUS = ("cuda", "xpu")


class TensorReducer:
    """A pickler's `reducer_override`."""

    def __init__(self, torch: Any, journey: Journey) -> None:
        self._torch = torch
        self._journey = journey
        self._reductions = importlib.import_module("torch.multiprocessing.reductions")
        self._storages: dict[tuple[object, ...], object] = {}
        self._memories: dict[int, _Memory] = {}  # By the storage's id, so that each travels once.

    def __call__(self, obj: Any) -> Any:
        torch = self._torch
        kind = type(obj)
        if kind is torch.storage.TypedStorage:
            return self._reduce_typed(obj)
        if kind is _Memory:
            return self._reduce_memory(obj.storage)
        if kind is torch.UntypedStorage:
            if self._journey.shares_all and self._is_to_share(obj):
                return _same_as(self._memory_of(obj))
            # Plain pickle makes it a typed one, which tensors of types such as float8 rely on.
            return self._reduce_wrapped(obj, torch.uint8)
        # A Parameter comes back here with its data.
        is_tensor = issubclass(kind, torch.Tensor) and kind is not torch.nn.Parameter
        if self._journey.on_cpu and is_tensor and obj.device.type not in ("cpu", "meta"):
            return _same_as(obj.detach().cpu().requires_grad_(obj.requires_grad))
        if self._journey.shares_all and kind in (torch.Tensor, torch.nn.Parameter) and obj.is_cuda:
            return self._share_cuda(obj)
        return NotImplemented

    def _is_to_share(self, memory: Any) -> bool:
        if not self._journey.keep or memory.device.type != "cpu" or memory.nbytes() == 0:
            return False
        return self._journey.shares_all or bool(memory.is_shared())

    def _is_block(self, memory: Any) -> bool:
        is_large = memory.device.type == "cpu" and memory.nbytes() >= SMALLEST_BLOCK
        return bool(self._journey.write_block and is_large)

    def _leaves_gpu(self, memory: Any) -> bool:
        """Plain pickle would keep the GPU's index, which means another GPU to the reader."""
        return memory.device.type in _GPUS and not self._journey.shares_all

    def _reduce_typed(self, storage: Any) -> Any:
        """torch wraps a storage anew for each view, so pickle would write it once for each."""
        memory = required(storage, "_untyped_storage")
        if (wrapped := self._reduce_wrapped(memory, storage.dtype)) is not NotImplemented:
            return wrapped
        if memory.device.type == "meta" or memory.nbytes() == 0:
            return NotImplemented
        key = (memory.device, memory.data_ptr(), memory.nbytes(), storage.dtype)
        first = self._storages.setdefault(key, storage)
        return NotImplemented if first is storage else _same_as(first)

    def _reduce_wrapped(self, memory: Any, dtype: Any) -> Any:
        if not (self._is_to_share(memory) or self._is_block(memory) or self._leaves_gpu(memory)):
            return NotImplemented
        return required(self._reductions, "rebuild_typed_storage"), (self._memory_of(memory), dtype)

    def _memory_of(self, storage: Any) -> "_Memory":
        return self._memories.setdefault(id(storage), _Memory(storage))

    def _reduce_memory(self, memory: Any) -> Any:
        if self._leaves_gpu(memory):
            staged = self._torch.empty(0, dtype=self._torch.uint8, device="cpu").set_(memory.cpu())
            return _from_gpu, (staged, None if self._journey.on_cpu else memory.device.type)
        if self._is_to_share(memory):
            with contextlib.suppress(_PrivateMappingError):
                return self._share(memory)
        write_block = self._journey.write_block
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

    def _share_cuda(self, tensor: Any) -> Any:
        """torch counts one reader of the memory, and frees it only at a count of exactly zero.
        Here there are any number, who may be killed. So the launch holds it, and none is counted.
        """
        assert self._journey.keep
        self._journey.keep(tensor.detach())  # Which outlasts a change of the tensor's `data`.
        return self._uncounted(required(self._reductions, "reduce_tensor")(tensor))

    def _uncounted(self, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        """A sparse or nested tensor has a function and its arguments for each dense part."""
        rebuild = required(self._reductions, "rebuild_cuda_tensor")
        parts = [self._uncounted(part) if type(part) is tuple else part for part in reduced]
        for place in (place + 1 for place, part in enumerate(parts) if part is rebuild):
            call = inspect.signature(rebuild).bind(*parts[place])
            if counters := call.arguments["ref_counter_handle"]:  # An empty tensor has none.
                release = required(self._torch.UntypedStorage, "_release_ipc_counter_cuda")
                release(counters, call.arguments["ref_counter_offset"])
                # A reader passes over counters that are gone, as they are once their writer is.
                call.arguments["ref_counter_handle"] = counters + b"-absent"
            parts[place] = call.args
        return tuple(parts)


class _Memory:
    """An untyped storage that is shared, large or on a GPU. It arrives as one."""

    def __init__(self, storage: Any) -> None:
        self.storage = storage


class _PrivateMappingError(Exception):
    pass


def _from_block(storage_class: Any, block: Any) -> Any:
    return block.place(lambda: storage_class(block.size), storage_class.data_ptr)


def _from_gpu(staged: Any, kind: str | None) -> Any:
    """On the reading replica's own device if that is of this `kind`, and otherwise on the CPU."""
    if kind:
        accelerator, index = native._own_device()
        if _torch_device_of(accelerator) == kind:
            staged = staged.to(f"{kind}:{index}")
    return staged.untyped_storage()


@functools.cache  # A profile surveys the host, through NVML on some, and a model has many tensors.
def _torch_device_of(accelerator: str) -> str:
    return native._profile(accelerator).torch_device


def _from_file(storage_class: Any, path: str, size: int) -> Any:
    return storage_class.from_file(path, True, size)


def _from_counted_file(rebuild: Any, arguments: tuple[object, ...]) -> Any:
    memory = rebuild(*arguments)
    memory._shared_incref()
    return memory


def _same_as(value: object) -> tuple[Any, ...]:
    return operator.getitem, ((value,), 0)

"""How torch's tensors travel. The unit is the storage, so that views stay views."""

import contextlib
import ctypes
import functools
import importlib
import inspect
import operator
from typing import Any

from pjrt_bridge import native
from pjrt_bridge._frameworks.framework import SMALLEST_BLOCK, Journey, required
from pjrt_bridge._frameworks.torch import sharded

_PAGE_OFFSET = 64  # Of a large allocation: torch's alignment, after the header that malloc writes.
_GPUS = ("cuda", "xpu")


class TensorReducer:
    """A pickler's `reducer_override`."""

    def __init__(self, torch: Any, journey: Journey) -> None:
        self._torch = torch
        self._journey = journey
        self._reductions = importlib.import_module("torch.multiprocessing.reductions")
        self._memories: dict[object, _Memory] = {}  # So that each travels once.

    def __call__(self, obj: Any) -> Any:
        torch = self._torch
        kind = type(obj)
        if kind is torch.storage.TypedStorage:
            return self._reduce_wrapped(required(obj, "_untyped_storage"), obj.dtype)
        if kind is _Memory:
            return self._reduce_memory(obj.storage)
        if kind is torch.UntypedStorage:
            if self._journey.shares_all and self._is_to_share(obj):
                return _same_as(self._memory_of(obj))
            # Plain pickle makes it a typed one, which tensors of types such as float8 rely on.
            return self._reduce_wrapped(obj, torch.uint8)
        if kind is torch.qscheme:  # Plain pickle searches every module for its name.
            return _from_torch, (str(obj).removeprefix("torch."),)
        return self._reduce_tensor(obj) if issubclass(kind, torch.Tensor) else NotImplemented

    def _reduce_tensor(self, tensor: Any) -> Any:
        torch, journey, kind = self._torch, self._journey, type(tensor)
        if journey.shares_all:
            is_ours = kind in (torch.Tensor, torch.nn.Parameter) and tensor.is_cuda
            return self._share_cuda(tensor) if is_ours else NotImplemented
        if kind is torch.nn.Parameter:  # It comes back here with its data.
            return NotImplemented
        if journey.is_result and (whole := sharded.whole(tensor)) is not tensor:
            return _same_as(whole)
        if journey.on_cpu and tensor.device.type not in ("cpu", "meta"):
            return _same_as(tensor.detach().cpu().requires_grad_(tensor.requires_grad))
        if kind is torch.Tensor and (reduced := _reduce_layout(tensor)):
            return *reduced, vars(tensor) or None, None, None, _set_attributes
        return NotImplemented

    def _is_to_share(self, memory: Any) -> bool:
        if not self._journey.keep or memory.device.type != "cpu" or memory.nbytes() == 0:
            return False
        return self._journey.shares_all or bool(memory.is_shared())

    def _leaves_gpu(self, memory: Any) -> bool:
        """Plain pickle would keep the GPU's index, which means another GPU to the reader."""
        return memory.device.type in _GPUS and not self._journey.shares_all

    def _reduce_wrapped(self, memory: Any, dtype: Any) -> Any:
        """torch wraps a storage anew for each view, so pickle would write it once for each."""
        if memory.device.type != "cpu" and not self._leaves_gpu(memory):
            return NotImplemented
        return required(self._reductions, "rebuild_typed_storage"), (self._memory_of(memory), dtype)

    def _memory_of(self, storage: Any) -> "_Memory":
        # Two storages may have the same memory, as two tensors made from one NumPy array do.
        key = (storage.device, storage.data_ptr() or id(storage), storage.nbytes())
        return self._memories.setdefault(key, _Memory(storage))

    def _reduce_memory(self, memory: Any) -> Any:
        if self._leaves_gpu(memory):
            staged = self._torch.empty(0, dtype=self._torch.uint8, device="cpu").set_(memory.cpu())
            return _from_gpu, (staged, None if self._journey.on_cpu else memory.device.type)
        if self._is_to_share(memory):
            with contextlib.suppress(_PrivateMappingError):
                return self._share(memory)
        address, size = memory.data_ptr(), memory.nbytes()
        if self._journey.write_block and size >= SMALLEST_BLOCK:
            block = self._journey.write_block(address, size, _PAGE_OFFSET)
            return _from_block, (type(memory), block)
        return _from_bytes, (type(memory), bytes((ctypes.c_char * size).from_address(address)))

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
        # torch has added a reference for one reader to drop, but a launch has any number.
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
    """An untyped storage, which arrives as one."""

    def __init__(self, storage: Any) -> None:
        self.storage = storage


class _PrivateMappingError(Exception):
    pass


def _reduce_layout(tensor: Any) -> tuple[object, ...] | None:
    """torch cannot pickle an MKL-DNN tensor. It forgets a sparse one's `requires_grad`, and keeps
    each that it has unpickled until the next `torch.load`.
    """
    layout = str(tensor.layout).removeprefix("torch.")
    if layout == "strided":
        return None
    data = tensor.detach()
    if tensor.is_mkldnn:
        return _from_dense, (data.to_dense(), tensor.requires_grad)
    options = {"size": tuple(data.shape), "requires_grad": tensor.requires_grad}
    if layout == "sparse_coo":
        parts = [data._indices(), data._values()]
        options["is_coalesced"] = data.is_coalesced()
    elif layout in ("sparse_csr", "sparse_bsr"):
        parts = [data.crow_indices(), data.col_indices(), data.values()]
    elif layout in ("sparse_csc", "sparse_bsc"):
        parts = [data.ccol_indices(), data.row_indices(), data.values()]
    else:
        return None
    return _from_sparse, (layout, parts, options)


def _set_attributes(tensor: Any, attributes: dict[str, object]) -> None:
    vars(tensor).update(attributes)


def _from_torch(name: str) -> Any:
    return getattr(importlib.import_module("torch"), name)


def _from_dense(dense: Any, requires_grad: bool) -> Any:
    return dense.to_mkldnn().requires_grad_(requires_grad)


def _from_sparse(layout: str, parts: list[Any], options: dict[str, Any]) -> Any:
    make = _from_torch(f"{layout}_tensor")
    return make(*parts, **options, device=parts[-1].device, check_invariants=False)


def _from_bytes(storage_class: Any, data: bytes) -> Any:
    memory = storage_class(len(data))
    ctypes.memmove(memory.data_ptr(), data, len(data))
    return memory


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

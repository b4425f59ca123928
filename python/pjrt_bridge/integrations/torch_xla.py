"""`xmp.spawn`, with our launcher behind it. Tested with torch_xla 2.9.

    from pjrt_bridge.integrations import torch_xla as xmp

In the workers torch_xla owns the device. On CPU, its collectives go through gloo.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_backend  # Registers the "xla" backend, which we then adapt.
import torch_xla.runtime as xr

import pjrt_bridge as pb
from pjrt_bridge import native
from pjrt_bridge._launcher.api import spawn as launching
from pjrt_bridge._launcher.control.planning import Assignment, is_free
from pjrt_bridge._launcher.system import identity
from pjrt_bridge.integrations import _rendezvous, _xla_collectives, _xla_group

__all__ = ["spawn"]

T = TypeVar("T")

_TIMEOUT = timedelta(minutes=30)
_setting_up = threading.Lock()
_devices: list[str] = []  # torch_xla's names for this process's devices, once it is set up.


def spawn(
    fn: Callable[..., T],
    args: Sequence[Any] = (),
    nprocs: int | None = None,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
    **options: Any,
) -> "list[T] | pb.Launch[T]":
    """Calls `fn(ordinal, *args)` once per replica; returns this host's results in ordinal order.

    `nprocs` may be any number of processes, and `options` are those of `pjrt_bridge.spawn`.
    With `join=False` it returns a `pjrt_bridge.Launch` at once.
    `daemon` and `start_method` have no effect.
    """
    devices = options.get("devices", "auto")
    accelerator = pb.resolve(
        options.get("accelerator", "auto"), "auto" if is_free(devices) else devices
    ).accelerator
    if accelerator in ("cuda", "rocm", "xpu"):
        raise pb.InvalidArgumentError(
            "torch_xla has no CUDA, ROCm or XPU support.",
            'Use pjrt_bridge.spawn with torch\'s own CUDA, or pass accelerator="cpu".',
        )
    if accelerator == "cpu" and options.get("devices_per_process") not in (None, 1):
        raise pb.InvalidArgumentError(
            "On CPU, torch_xla aborts in collectives when a process has several devices.",
            "Leave devices_per_process out.",
        )
    arguments = inspect.signature(pb.spawn).bind(_Replica(fn), args, nprocs, **options)
    arguments.apply_defaults()
    prepared = launching.prepare(**arguments.arguments)
    if isinstance(prepared, Assignment):
        prepared.numbered_late = accelerator != "cpu"
    return launching.run_to_end(prepared) if join else launching.run_in_background(prepared)


class _Replica:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn

    def __call__(self, ordinal: int, *args: Any) -> Any:
        with _rendezvous.loopback_on_one_host():
            _enter_replica()
            return self.fn(pb.global_ordinal(), *args)


def _enter_replica() -> None:
    with _setting_up:
        if not _devices:
            _set_up_process()
    index = pb.local_ordinal() % pb.placement().devices_per_process
    torch_xla._XLAC._xla_set_default_device(_devices[index])
    xr._init_world_size_ordinal()
    if xr.world_size() != pb.world_size():
        raise pb.FailedPreconditionError(
            f"torch_xla counts {xr.world_size()} replicas, but the launch has {pb.world_size()}.",
            "Use no XLA device while the script is being imported. On a TPU slice, start the "
            "script on every host.",
        )
    # On TPU its ordinals follow the chips' positions. With two numberings there are two masters.
    identity.adopt_rank(xr.global_ordinal())


def _set_up_process() -> None:
    native._cede_devices("torch_xla", "Call torch_xla.device() in its place.")
    # This makes the client, which must exist before any backward pass, even one on the CPU.
    devices = xm.get_xla_supported_devices()
    xm.set_replication(torch_xla.device(), devices)
    xr._WORLD_SIZE = xr._ORDINAL = (
        None  # Cached for good, and wrong if they were asked for earlier.
    )
    sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers["xla"] = _meet
    if xr.device_type() == "CPU":
        _xla_group.register()
        _xla_collectives.install(_rendezvous.job_store(_TIMEOUT), _TIMEOUT)
    _devices.extend(devices)


def _meet(
    url: str, timeout: timedelta = _TIMEOUT, **options: Any
) -> Iterator[tuple[dist.Store, int, int]]:
    """The handler of `xla://`. torch_xla's own would configure the TPU a second time."""
    yield _rendezvous.job_store(timeout), pb.global_ordinal(), pb.world_size()

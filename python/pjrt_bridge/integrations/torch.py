"""torch.distributed for a replica.

Importing this module also lets `world_size()` and the other counters trace under `torch.compile`.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from datetime import timedelta

import torch
import torch._dynamo
import torch.distributed as dist

import pjrt_bridge as pb
from pjrt_bridge import _frameworks, native
from pjrt_bridge._frameworks.framework import required
from pjrt_bridge._frameworks.torch import cutting
from pjrt_bridge._frameworks.torch.job_store import TorchStore
from pjrt_bridge._launcher.control.planning import warn
from pjrt_bridge.integrations import _mending, _rendezvous, _teardown, _torch_tpu

__all__ = ["TorchStore", "ensure_process_group", "process_group"]


@contextlib.contextmanager
def process_group(
    backend: str | None = None, *, timeout: timedelta | None = None
) -> Iterator[torch.device]:
    """Sets up torch's default process group for the job, and yields this replica's device.

    Works in a worker, directly under torchrun, srun or mpirun, and alone as a job of one.
    The backend is by default gloo on cpu, nccl on cuda and xccl on xpu, and the timeout is torch's
    for that backend. It makes no PJRT client.
    """
    with _rendezvous.loopback_on_one_host():
        device, on_device = _make_group(backend, timeout)

        def abandon() -> None:
            _make_current(device)
            if on_device == "nccl":  # Destroying it would wait for the peers.
                required(dist.distributed_c10d, "_abort_process_group")()
            _destroy()

        try:
            yield device
        except BaseException as error:
            if isinstance(error, SystemExit) and error.code in (None, 0):
                _destroy()
            elif dist.is_initialized():
                _teardown.begin(abandon)
            raise
        _destroy()


def ensure_process_group(*modules: torch.nn.Module, backend: str | None = None) -> torch.device:
    """Makes torch's default process group if there is none, or if the last is broken, and returns
    this replica's device. Call it on every rank.

    After a call of a `Group` was cut short, it also readies the DDP `modules` to go on.
    """
    _teardown.wait_for_last(dist.constants.default_pg_timeout)
    ddp_modules = _mending.ddp_modules_in(modules)
    if dist.is_initialized() and cutting.is_broken(dist.distributed_c10d):
        _destroy()
    if dist.is_initialized():
        device, _ = _own_device_and_backend(pb.placement())
        _make_current(device)
    else:
        os.environ.update(_rendezvous.loopback_variables())  # For later subgroups too.
        device, _ = _make_group(backend, None)
    for module in ddp_modules:
        _mending.mend(module)
    return device


def _make_group(backend: str | None, timeout: timedelta | None) -> tuple[torch.device, str | None]:
    """Returns this replica's device, and the backend that serves it."""
    place = pb.placement()
    device, usual_backend = _own_device_and_backend(place)
    backend = "".join((backend or "").lower().split()).strip(",") or usual_backend
    on_device = _backend_for(device, backend)
    meeting_timeout = timeout or dist.constants.default_pg_timeout
    if timeout is None and on_device == "nccl":  # torch sees it only when it is the sole backend.
        timeout = dist.constants.default_pg_nccl_timeout
    _frameworks.apply_remedies()
    _teardown.wait_for_last(meeting_timeout)
    _make_current(device)
    dist.init_process_group(
        backend,
        store=_rendezvous.job_store(meeting_timeout),
        rank=place.process_index,
        world_size=place.process_count,
        timeout=timeout,
        device_id=device if on_device in ("nccl", "xccl") else None,
    )
    return device, on_device


def _backend_for(device: torch.device, backend: str) -> str | None:
    """Which part of a backend such as "cpu:gloo,cuda:nccl" serves the device."""
    if ":" not in backend:
        return backend if device.type != "cpu" else None
    pairs = (pair.partition(":") for pair in backend.split(","))
    return next((name for kind, _, name in pairs if kind == device.type), None)


def _make_current(device: torch.device) -> None:
    """For the calling thread."""
    if device.type in ("cuda", "xpu"):
        getattr(torch, device.type).set_device(device)


def _destroy() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def _own_device_and_backend(place: pb.Placement) -> tuple[torch.device, str]:
    accelerator, (index, *unused), _ = native._own_devices()
    profile = native._profile(accelerator)
    if not profile.torch_device:
        raise pb.FailedPreconditionError(
            f"torch cannot compute on {accelerator} devices by itself.",
            'On TPU install "pjrt-bridge[torch-tpu]", or use pjrt_bridge.integrations.torch_xla. '
            'For the CPU, launch with accelerator="cpu" or set PJRT_DEVICE=CPU.',
        )
    if place.devices_per_process > 1:
        raise pb.FailedPreconditionError(
            f"torch.distributed has one rank per process, but this process runs "
            f"{place.devices_per_process} replicas.",
            "Launch with devices_per_process=1.",
        )
    if profile.torch_device == "cpu":
        return torch.device("cpu"), profile.torch_backend
    if unused and place.source != "none":
        kind = "TPUs" if accelerator == "tpu" else "GPUs"
        warn(
            f"This task uses 1 of its host's {1 + len(unused)} {kind}, and the others are idle. To "
            "use them all, start it with `pjrt-bridge run`, or call pjrt_bridge.spawn."
        )
    if profile.torch_device == "tpu":
        return _torch_tpu.take_device(), profile.torch_backend
    if getattr(torch.version, profile.torch_runtime) is None:
        raise pb.FailedPreconditionError(
            f"This job runs on {accelerator} devices, but torch {torch.__version__} is not built "
            "for them.",
            'Install a build of torch that is, or launch with accelerator="cpu".',
        )
    return torch.device(profile.torch_device, index), profile.torch_backend


def _traceable(name: str) -> Callable[[], int]:
    def counter() -> int:
        return getattr(native._counters, name)  # type: ignore[no-any-return]

    return counter


for _name in vars(type(native._counters)):
    if not _name.startswith("_"):
        torch.compiler.substitute_in_graph(getattr(native, _name))(_traceable(_name))

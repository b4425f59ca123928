"""The public entry to the launcher."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pjrt_bridge import native
from pjrt_bridge._errors import InvalidArgumentError, StatusCode, make_error
from pjrt_bridge._launcher.caller import join, preloading
from pjrt_bridge._launcher.caller.launch import launch, plan_launch
from pjrt_bridge._launcher.caller.settings import Preload, Settings
from pjrt_bridge._launcher.wire import main_module, pickling
from pjrt_bridge._launcher.wire.messages import FunctionJob

if TYPE_CHECKING:
    from pjrt_bridge.native import _Devices

T = TypeVar("T")


def spawn(
    fn: Callable[..., T],
    args: Sequence[Any] = (),
    nprocs: int | None = None,
    *,
    accelerator: str = "auto",
    devices: "_Devices" = "auto",
    devices_per_process: int | None = None,
    timeout: float | None = None,
    grace_period: float = 5.0,
    env: Mapping[str, str | None] | None = None,
    log_dir: str | os.PathLike[str] | None = None,
    tag_output: bool = False,
    preload: Preload = None,
) -> list[T]:
    """Calls `fn(ordinal, *args)` once per replica; returns this host's results in ordinal order.

    However it ends, no worker or descendant is left. Under torchrun, srun or mpirun it joins that
    job, and starts workers only if it is its host's one task.

    Args:
        nprocs: This host's processes. By default, as many as `devices` makes.
        accelerator, devices: As for `resolve`.
        devices_per_process: Replicas that share a process, each on a thread.
        timeout: Seconds until the launch is ended, with every worker's stack in the error.
        grace_period: Seconds between SIGTERM and SIGKILL for the others when a worker fails.
        env: Variables to set for the workers, or with None to remove.
        log_dir: Where each process's output is also appended, to `rank-N.log`.
        tag_output: Whether each line of output begins with its rank.
        preload: Modules to import once for all workers. By default, those of torch, NumPy and
            torch_xla that the caller has imported. False gives fresh interpreters.

    Raises:
        WorkerError: For the failure that came first.
        DeadlineExceededError: If `timeout` passed.
    """
    main_module.refuse_launch_during_import()
    if not callable(fn):
        raise InvalidArgumentError(
            f"fn must be callable, not a {type(fn).__name__}.",
            "Pass the function itself, as in spawn(train, args=(config,)).",
        )
    if not isinstance(args, (tuple, list)):
        raise InvalidArgumentError(
            f"args must be a tuple or a list, not a {type(args).__name__}.",
            "For one argument, write args=(value,).",
        )
    settings = Settings.checked(timeout, grace_period, env, log_dir, tag_output, preload)
    plan = plan_launch("spawn", accelerator, devices, nprocs, devices_per_process, settings)
    if plan.joins:
        return join.call_in_place(fn, args, plan, settings)

    accelerators = list(native._registered_accelerators.values())
    job = FunctionJob(main_module.locate(), sys.argv, plan.selection.devices_per_process)
    with (
        pickling.pack(accelerators, {"a registered accelerator": accelerators}) as registered,
        pickling.pack((fn, args), {"fn": fn, "args": args}) as call,
    ):
        payloads = [registered.fileno(), call.fileno()]
        results = launch(job, payloads, plan, settings, preloading.known_among(sys.modules))
    return [_rebuild(ordinal, results.pop(ordinal)) for ordinal in sorted(results)]


def _rebuild(ordinal: int, pickled: bytes) -> Any:
    try:
        return pickling.unpack(pickled)
    except Exception as error:
        raise make_error(
            StatusCode.DATA_LOSS,
            f"Cannot unpickle the result of rank {ordinal}: {error!r}",
            "Return plain data, or objects whose classes the caller can import.",
        ) from error

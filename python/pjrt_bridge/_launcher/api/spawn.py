"""The public entries to the launcher."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pjrt_bridge import _frameworks, native
from pjrt_bridge._errors import FailedPreconditionError, InvalidArgumentError
from pjrt_bridge._launcher.api import join
from pjrt_bridge._launcher.api.attempts import Attempts
from pjrt_bridge._launcher.api.in_place import InPlace
from pjrt_bridge._launcher.api.launch import Launch
from pjrt_bridge._launcher.api.tracebacks import without_our_frames
from pjrt_bridge._launcher.control import planning, rendezvous
from pjrt_bridge._launcher.control.planning import Assignment
from pjrt_bridge._launcher.control.settings import Preload, Settings
from pjrt_bridge._launcher.system import family
from pjrt_bridge._launcher.wire import main_module, pickling
from pjrt_bridge._launcher.wire.messages import FunctionJob, PlainJob
from pjrt_bridge._values import LaunchPlan

if TYPE_CHECKING:
    from pjrt_bridge.native import _Devices

T = TypeVar("T")


@without_our_frames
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
    max_restarts: int = 0,
    numa_binding: str | None = None,
    stall_timeout: float | None = None,
) -> list[T]:
    """Calls `fn(ordinal, *args)` once per replica; returns this host's results in ordinal order.

    However it ends, no worker or descendant is left. Under torchrun, srun or mpirun it joins that
    job, and starts workers only if it is its host's one task.

    Args:
        nprocs: This host's processes. By default, as many as `devices` makes.
        accelerator, devices: As for `resolve`. `devices` may also be "free", which waits for
            `nprocs` devices that nothing else is using. Without `nprocs` it takes all the free
            ones, and at least one.
        devices_per_process: Replicas that share a process, each on a thread.
        timeout: Seconds until the launch is ended, with every worker's stack in the error.
        grace_period: Seconds that workers have to end after Ctrl-C, and again after SIGTERM.
        env: Variables to set for the workers, or with None to remove.
        log_dir: Where each process's output is also appended, to `rank-N.log`.
        tag_output: Whether each line of output begins with its rank.
        preload: Modules to import once for all workers. By default, the libraries that the job
            imports first and that we vouch for. False gives fresh interpreters.
        max_restarts: How many times all workers are started again after one fails. On one host
            only: across hosts, restarts are torchrun's.
        numa_binding: "node", "socket", "exclusive" or "core-complex": which of the CPUs near its
            device a worker runs on, as under torchrun.
        stall_timeout: Seconds that some ranks may wait for others in a collective or an exchange.
            The attempt then fails, and `max_restarts` applies.

    Raises:
        WorkerError: For the failure that came first.
        DeadlineExceededError: If `timeout` or `stall_timeout` passed.
    """
    return run_to_end(prepare(**locals()))


@without_our_frames
def start(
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
    max_restarts: int = 0,
    numa_binding: str | None = None,
    stall_timeout: float | None = None,
) -> Launch[T]:
    """As `spawn`, but returns at once. The launch is supervised whether or not anyone waits.

    Where `spawn` would join another launcher's job, this calls `fn` on a thread.
    """
    return run_in_background(prepare(**locals()))


# Workers to start, or the call by which this process joins another launcher's job.
Prepared = Assignment | Callable[[], list[Any]]


def run_to_end(prepared: Prepared) -> list[Any]:
    if isinstance(prepared, Assignment):
        return Launch[Any](Attempts(prepared))._begin(and_wait=True).results()
    return prepared()


def run_in_background(prepared: Prepared) -> Launch[Any]:
    work = Attempts(prepared) if isinstance(prepared, Assignment) else InPlace(prepared)
    return Launch[Any](work)._begin()


def prepare(
    fn: Callable[..., Any],
    args: Sequence[Any],
    nprocs: int | None,
    accelerator: str,
    devices: "_Devices",
    devices_per_process: int | None,
    **options: Any,
) -> Prepared:
    """Takes all of `spawn`'s arguments. Checks, plans and pickles, and starts nothing."""
    identity = rendezvous.count_launch(fn, args)
    check_call(fn, args)
    settings = Settings.checked(**options)
    request = planning.Request("spawn", accelerator, devices, nprocs, devices_per_process, settings)
    plan = request.plan()
    if plan.joins:
        return functools.partial(join.call_in_place, fn, args, plan, settings)
    assignment = assign(fn, args, plan, settings)
    assignment.variables |= identity(plan)
    assignment.request = request
    return assignment


def check_call(fn: object, args: object) -> None:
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


def check_is_alone(what: str, joins: bool, host_count: int) -> None:
    """Refuses a Group or a DevicePool in a process that is one of several in its job."""
    if joins:
        raise FailedPreconditionError(
            f"Cannot make a {what}: another launcher ({native.placement().source}) started this "
            "process as one of a job's workers, so it can start none of its own.",
            "Call the function directly or with pjrt_bridge.spawn, or run without that launcher.",
        )
    if host_count > 1:
        raise FailedPreconditionError(
            f"Cannot make a {what} in a job that spans {host_count} hosts: it could not keep its "
            "calls in step with the others'.",
            "Use pjrt_bridge.spawn.",
        )


def assign(
    fn: Callable[..., Any],
    args: Sequence[Any],
    plan: LaunchPlan,
    settings: Settings,
    kind: type[FunctionJob] = FunctionJob,
    children: family.Family | None = None,
) -> Assignment:
    """Pickles the call. `children` names the workers for multiprocessing, by default its next."""
    accelerators = list(native._registered_accelerators.values())
    script = main_module.locate()
    call = pickling.pack_call(
        fn, args, planning.warn, shares_all=kind is PlainJob, restarts=settings.max_restarts > 0
    )
    job = kind(
        call.pickled,
        [*sys.argv],
        [*sys.orig_argv],
        script,
        plan.selection.devices_per_process,
        pickling.dumps(accelerators, {"a registered accelerator": accelerators}),
        children or family.plan(plan.selection.process_count),
        _frameworks.preparations(),
        planning.choices(plan) | {*settings.env},
        _frameworks.call_settings(),
    )

    def amend(final: Assignment) -> None:
        job.choices |= planning.choices(final.plan)

    return Assignment(job, plan, settings, call, fn, amend=amend)

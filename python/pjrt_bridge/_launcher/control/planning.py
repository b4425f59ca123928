"""What is decided about a launch before anything starts."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pjrt_bridge import native
from pjrt_bridge._errors import InvalidArgumentError
from pjrt_bridge._launcher.control.line import Line
from pjrt_bridge._launcher.control.settings import Settings
from pjrt_bridge._launcher.wire.messages import Job
from pjrt_bridge._launcher.wire.parcel import Parcel
from pjrt_bridge._values import EnvironmentChanges, LaunchPlan, Selection

if TYPE_CHECKING:
    from pjrt_bridge.native import _Devices


@dataclass
class Assignment:
    """All that a launch is asked to do."""

    job: Job
    plan: LaunchPlan
    settings: Settings
    call: Parcel | None = None  # A FunctionJob's function and arguments. The launch closes it.
    function: object = None  # That function, for a look at its first lines.
    variables: EnvironmentChanges = field(default_factory=dict)  # For all workers, over the plan's.
    # Whether a framework in the workers will give them their ranks, which may not be the plan's.
    numbered_late: bool = False
    # Told each worker's local rank and exit code, on the supervising thread.
    on_exit: Callable[[int, int], None] | None = None
    line: Line | None = None  # For a LastingJob.
    request: "Request | None" = None
    # Brings the rest up to date, once the plan for the free devices has replaced the provisional.
    amend: Callable[["Assignment"], None] | None = None
    is_claimed: bool = False  # Whether a pool has already claimed its devices.
    environment: dict[str, str] | None = None  # In place of the caller's present one.

    def ordinals(self, local_rank: int) -> list[int]:
        """The planned ranks of one process's replicas."""
        count = self.plan.selection.devices_per_process
        first = (self.plan.first_process_index + local_rank) * count
        return [*range(first, first + count)]


def warn(message: str) -> None:
    """Warns at the first line outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("pjrt_bridge."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)


@dataclass
class Request:
    """Which workers a launch asks for. `kind` is "spawn" or "run"."""

    kind: str
    accelerator: str
    devices: "_Devices"
    nprocs: int | str | None
    devices_per_process: int | None
    settings: Settings

    def plan(self) -> LaunchPlan:
        """For free devices it is provisional: it shows that the host could serve the request."""
        waits = is_free(self.devices)
        plan = self.plan_on("auto" if waits else self.devices, self.settings.env, waits)
        if waits and plan.joins:
            raise InvalidArgumentError(
                f'Cannot use devices="free": another launcher ({native.placement().source}) has '
                "started this process, and so has chosen its device.",
                "Leave devices out.",
            )
        for warning in plan.warnings:
            warn(warning)
        return plan

    def plan_on(
        self, devices: "_Devices", env: EnvironmentChanges, is_provisional: bool = False
    ) -> LaunchPlan:
        return native._plan_launch(
            self.kind,
            self.accelerator,
            devices,
            self.nprocs,
            self.devices_per_process,
            env,
            self.settings.numa_binding,
            is_provisional,
        )


def is_free(devices: object) -> bool:
    return isinstance(devices, str) and devices.strip(", \t\n").lower() == "free"


def plain_plan(process_count: int) -> LaunchPlan:
    """For processes that are given no device and no variable."""
    return LaunchPlan(
        selection=Selection("", (), process_count, 1),
        joins=False,
        first_process_index=0,
        host_index=0,
        host_count=1,
        import_environment={},
        shared_environment={},
        worker_environments=[{} for _ in range(process_count)],
        unsafe_imports=[],
        warnings=[],
    )


def choices(plan: LaunchPlan) -> frozenset[str]:
    """The variables that carry the plan. Where to meet, and how many threads to use, are not among
    them: every worker's script may change those alike.
    """
    names = {*plan.import_environment, *plan.shared_environment, *plan.worker_environments[0]}
    return frozenset(names - {"MASTER_ADDR", "MASTER_PORT", "OMP_NUM_THREADS"})

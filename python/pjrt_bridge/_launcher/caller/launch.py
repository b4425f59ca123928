"""One launch, from its plan to its workers' results."""

import contextlib
import itertools
import math
import os
import secrets
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pjrt_bridge import native
from pjrt_bridge._frameworks.thread_pools import POOL_VARIABLES
from pjrt_bridge._frameworks.torch.stores import LAUNCH_NUMBER, served_by_torchrun
from pjrt_bridge._launcher import processes
from pjrt_bridge._launcher.caller import pool, ports, preloading
from pjrt_bridge._launcher.caller.output import Output
from pjrt_bridge._launcher.caller.settings import Settings, idle_seconds
from pjrt_bridge._launcher.caller.supervisor import Supervisor
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.messages import Job, Launch, LaunchDescriptors, ProgramJob
from pjrt_bridge._values import EnvironmentChanges, LaunchPlan

if TYPE_CHECKING:
    from pjrt_bridge.native import _Devices


LAUNCH_DIRECTORY = "PJRT_BRIDGE_LAUNCH_DIR"

_launch_numbers = itertools.count()


def warn(message: str) -> None:
    """Warns at the first line outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("pjrt_bridge."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def plan_launch(
    kind: str,
    accelerator: str,
    devices: "_Devices",
    nprocs: int | str | None,
    devices_per_process: int | None,
    settings: Settings,
) -> LaunchPlan:
    plan = native._plan_launch(
        kind, accelerator, devices, nprocs, devices_per_process, settings.env
    )
    for warning in plan.warnings:
        warn(warning)
    return plan


def launch(
    job: Job,
    payloads: list[int],
    plan: LaunchPlan,
    settings: Settings,
    usual_preloads: tuple[str, ...],
) -> dict[int, bytes]:
    """Runs the workers to their end, and returns their pickled results by ordinal."""
    deadline = time.monotonic() + (settings.timeout or math.inf)
    environment = dict(os.environ)
    processes.apply_changes(environment, settings.env, plan.import_environment)
    idle_seconds(environment)  # A bad value is the caller's error, not the template's crash.
    if settings.log_dir:
        environment["PYTHONUNBUFFERED"] = "1"  # So that a crash leaves nothing unlogged.
    sys_path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    forbidden = (*preloading.READ_THE_RANK, *plan.unsafe_imports)
    fresh = settings.preload is False or isinstance(job, ProgramJob)
    preloads = () if fresh else _preloads(settings, usual_preloads, forbidden)
    directory = Path(tempfile.gettempdir(), f"pjrt-{secrets.token_hex(6)}").absolute()

    with contextlib.ExitStack() as stack:
        shared = {name: environment.get(name) for name in POOL_VARIABLES}
        shared |= plan.shared_environment
        shared |= stack.enter_context(_rendezvous(plan, settings, environment))
        shared[LAUNCH_DIRECTORY] = str(directory)
        shared[LAUNCH_NUMBER] = str(next(_launch_numbers)) if plan.host_count > 1 else None
        # The template has nothing that differs between launches or workers, not even a stale copy.
        for name in {*shared, *plan.worker_environments[0]}:
            environment.pop(name, None)
        environment |= dict.fromkeys(POOL_VARIABLES, "1")
        command = processes.python_command("pjrt_bridge._launcher.template.serving", sys_path)
        recipe = pool.Recipe(command, environment, preloads, forbidden)

        first = plan.first_process_index
        ranks = range(first, first + plan.selection.process_count)
        output = stack.enter_context(contextlib.closing(Output(ranks, settings)))
        order = Launch(
            job,
            directory,
            sys_path,
            shared,
            plan.worker_environments,
            fresh,
            output.relayed,
            settings.grace_period / 2,
        )
        with contextlib.ExitStack() as lent:
            control, keepers_control = _channels(stack, lent)
            reports, workers_reports = _channels(stack, lent)
            given = LaunchDescriptors(keepers_control, workers_reports, *_surroundings(lent))
            native._start_signal_relay(control.fileno())
            stack.callback(native._stop_signal_relay, control.fileno())
            stack.enter_context(pool.running(recipe, order, [*given, *payloads], deadline))
        return Supervisor(order, plan, settings, deadline, control, reports, output).run()


def _preloads(
    settings: Settings, usual: tuple[str, ...], forbidden: tuple[str, ...]
) -> tuple[str, ...]:
    named = settings.preload if isinstance(settings.preload, tuple) else None
    allowed = []
    for module in usual if named is None else named:
        if preloading.package_of(module) not in forbidden:
            allowed.append(module)
        elif named:
            warn(f"{module} is not preloaded: here each worker must import it for itself.")
    return preloading.with_companions(allowed)


@contextlib.contextmanager
def _rendezvous(
    plan: LaunchPlan, settings: Settings, environment: Mapping[str, str]
) -> Iterator[EnvironmentChanges]:
    """On one host, an address and a port. Across hosts the plan has them."""
    if port := plan.shared_environment.get("MASTER_PORT"):
        if not environment.get("MASTER_PORT", "").strip():
            port = ports.in_turn(int(port))
        if plan.host_index == 0 and not served_by_torchrun(environment):
            ports.check_free(port)
        yield {"MASTER_PORT": port}
        return
    address = settings.env.get("MASTER_ADDR") or "127.0.0.1"
    if port := settings.env.get("MASTER_PORT"):
        ports.check_free(port)
        yield {"MASTER_ADDR": address, "MASTER_PORT": port.strip()}
        return
    with ports.reserve() as free_port:
        yield {"MASTER_ADDR": address, "MASTER_PORT": str(free_port)}


def _channels(kept: contextlib.ExitStack, lent: contextlib.ExitStack) -> tuple[Channel, int]:
    ours, theirs = Channel.pair()
    kept.callback(ours.close)
    lent.callback(theirs.close)
    return ours, theirs.fileno()


def _surroundings(lent: contextlib.ExitStack) -> list[int]:
    """Descriptors of the caller's present directory and its three streams."""
    directory = os.open(".", os.O_PATH)
    lent.callback(os.close, directory)
    nothing = lent.enter_context(open(os.devnull, "r+b")).fileno()  # noqa: SIM115
    streams = enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__))
    return [
        directory,
        *(number if stream and _is_stream(number) else nothing for number, stream in streams),
    ]


def _is_stream(number: int) -> bool:
    """False if the program closed it, even if a descriptor of ours has since got its number."""
    try:
        return os.get_inheritable(number)
    except OSError:
        return False

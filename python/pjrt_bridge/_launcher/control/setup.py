"""What a launch gives its workers, as it was when the launch was asked for."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pjrt_bridge import _job_variables, native
from pjrt_bridge._errors import (
    InvalidArgumentError,
    system_errors,
)
from pjrt_bridge._launcher.control import claims, planning, rendezvous
from pjrt_bridge._launcher.control.call_output import CallOutput
from pjrt_bridge._launcher.control.output import Output
from pjrt_bridge._launcher.control.planning import Assignment
from pjrt_bridge._launcher.control.requests import StartDeadline
from pjrt_bridge._launcher.control.settings import template_lifetime
from pjrt_bridge._launcher.control.tracker import TrackerPipe
from pjrt_bridge._launcher.control.writer import say
from pjrt_bridge._launcher.system import (
    confinement,
    cpython,
    directory,
    signal_state,
    variables,
)
from pjrt_bridge._launcher.template.caller import preloading
from pjrt_bridge._launcher.wire.messages import (
    FunctionJob,
    Job,
    LaunchOrder,
    Needs,
    PlainJob,
    Recipe,
)
from pjrt_bridge._values import EnvironmentChanges


class Setup:
    """Notes the calling thread's environment, directory and streams. It must be closed."""

    def __init__(self, assignment: Assignment) -> None:
        plan, settings = assignment.plan, assignment.settings
        self.assignment = assignment
        self.argv = [*assignment.job.argv]
        self.started = time.time()
        self.lent = contextlib.ExitStack()  # Descriptors for workers, open until the last attempt.
        with system_errors("start the launch"), contextlib.ExitStack() as undo:
            undo.push(self.lent)
            if assignment.call:
                self.lent.callback(assignment.call.close)
            if settings.max_restarts and plan.host_count > 1:
                raise InvalidArgumentError(
                    f"max_restarts works on one host, and this job spans {plan.host_count}.",
                    "Across hosts, start one task on each with `torchrun --max-restarts N`.",
                )
            self._environment = dict(assignment.environment or os.environ)
            variables.apply_changes(self._environment, settings.env)
            self.keep_warm, self._idle_seconds = template_lifetime(settings, self._environment)
            if settings.log_dir:
                self._environment["PYTHONUNBUFFERED"] = "1"  # So a crash leaves nothing unlogged.
            self._signals = _signals_for(assignment.job)
            self._sys_path = absolute_sys_path()
            self._confinement = confinement.of_this_thread(), confinement.filter_origin()
            self.surroundings = _surroundings(self.lent)
            self.tracker = TrackerPipe(self.lent)
            undo.callback(self.tracker.close)
            self._held = undo.enter_context(contextlib.ExitStack())  # Until the launch's end.
            self._devices = claims.HostDevices(plan.selection.accelerator, settings.env)
            is_free = assignment.request and planning.is_free(assignment.request.devices)
            self.must_wait = bool(is_free and self._devices.identities)
            ranks = map(assignment.ordinals, range(plan.selection.process_count))
            is_known = not (assignment.numbered_late or self.must_wait)
            known = [rank for each in ranks for rank in each] if is_known else []
            if not self.must_wait:
                if not assignment.is_claimed:
                    self._claim_as_planned()
                self._follow_plan()
            self.output = (CallOutput if assignment.line else Output)(settings, known)
            undo.pop_all()

    def _claim_as_planned(self) -> None:
        devices = self.assignment.plan.selection.devices
        if warning := self._devices.sharing_warning(devices):
            planning.warn(warning)
        self._held.callback(self._devices.claim(devices).close)

    def wait_for_devices(self, start_by: StartDeadline) -> None:
        """If `must_wait`, call this before `order`. It plans again, for the free devices."""
        assignment, provisional = self.assignment, self.assignment.plan
        assert assignment.request
        name, total = provisional.selection.accelerator, len(provisional.selection.devices)
        step = provisional.selection.devices_per_process
        counts = [total] if assignment.request.nprocs else range(total // step * step, 0, -step)
        self._environment |= _job_variables.in_bus_order(name, self._environment)
        env: EnvironmentChanges = {**dict.fromkeys(os.environ), **self._environment}
        devices = claims.HostDevices(name, env)
        claim = self._held.enter_context(contextlib.closing(_await_free(devices, counts, start_by)))
        assignment.plan = assignment.request.plan_on(claim.devices, env)
        for warning in assignment.plan.warnings:
            if warning not in provisional.warnings:
                say(warning)
        if assignment.amend:
            assignment.amend(assignment)
        self._follow_plan()

    def _follow_plan(self) -> None:
        assignment = self.assignment
        variables.apply_changes(self._environment, assignment.plan.import_environment)
        self._named = preloading.named(assignment)
        self._forecast = preloading.forecast(assignment, self._named, self._sys_path)

    def close(self, is_hurried: Callable[[], bool]) -> None:
        """Waits for the workers' output to be written. See `Output.close`."""
        with self.lent, contextlib.closing(self.tracker):
            self._held.close()
            self.output.close(is_hurried)
            if self.assignment.call:
                self.assignment.call.kept.clear()

    @contextlib.contextmanager
    def order(self, path: Path, restart_count: int) -> Iterator[LaunchOrder]:
        """For one set of workers, whose port is reserved for the block."""
        assignment = self.assignment
        with self._shared_variables(path, restart_count) as shared:
            yield LaunchOrder(
                assignment.job,
                path,
                self._sys_path,
                self._environment,
                shared,
                assignment.plan.worker_environments,
                assignment.plan.worker_cpus,
                preloading.is_fresh(assignment),
                self.output.piped,
                self.output.is_by_rank,
                grace_period=assignment.settings.grace_period,
                stall_timeout=assignment.settings.stall_timeout,
                signals=self._signals,
            )

    @contextlib.contextmanager
    def _shared_variables(self, path: Path, restart_count: int) -> Iterator[EnvironmentChanges]:
        plan, settings = self.assignment.plan, self.assignment.settings
        if isinstance(self.assignment.job, PlainJob):
            yield {}
            return
        shared = {**plan.shared_environment, **self.assignment.variables}
        shared[directory.VARIABLE] = str(path)
        if settings.max_restarts:
            count = _job_variables.restart_count(self._environment) + restart_count
            shared[_job_variables.RESTART_COUNT] = str(count)
            shared[_job_variables.MAX_RESTARTS] = str(settings.max_restarts)
        with rendezvous.variables(plan, settings, self._environment) as meeting_place:
            yield shared | meeting_place

    def needs(self, order: LaunchOrder) -> Needs:
        # The template has nothing that differs between launches or workers, not even a stale copy.
        given = [order.shared_environment, *order.worker_environments]
        environment = dict(self._environment)
        variables.apply_changes(environment, *map(dict.fromkeys, given))
        varying = {n: v for changes in reversed(given) for n, v in changes.items() if v is not None}
        # But libraries size their pools of threads as they load, so it has that variable.
        if threads := order.shared_environment.get("OMP_NUM_THREADS"):
            environment["OMP_NUM_THREADS"] = threads
            del varying["OMP_NUM_THREADS"]
        recipe = Recipe(
            tuple(cpython.interpreter()),
            native.__file__,
            self._named,
            tuple(self.assignment.plan.unsafe_imports),
            *self._confinement,
        )
        forecast, path = self._forecast, self._sys_path
        return Needs(recipe, forecast, environment, varying, path, self.argv, self._idle_seconds)


def _await_free(
    devices: claims.HostDevices, counts: Sequence[int], start_by: StartDeadline
) -> claims.Claim:
    look_at, has_told = 0.0, False
    for seconds in start_by.slices():
        if time.monotonic() >= look_at:
            if claim := devices.claim_free(counts):
                return claim
            if not has_told:
                has_told = True
                say(f"waiting for {devices.waiting_message(counts[-1])}")
            look_at = time.monotonic() + claims.pause()
        time.sleep(seconds)
    raise claims.too_late(devices.waiting_message(counts[-1]))


def _signals_for(job: Job) -> signal_state.SignalState:
    ignored, blocked = signal_state.of_this_thread()
    reset = () if isinstance(job, FunctionJob) else _job_variables.HANDLED_SIGNALS
    return signal_state.SignalState(ignored.difference(reset), blocked)


def absolute_sys_path() -> list[str]:
    entries = []
    for entry in sys.path:
        with contextlib.suppress(FileNotFoundError):  # The working directory has been removed.
            entries += [os.path.abspath(entry)] if isinstance(entry, str) else []
    return entries


def _surroundings(lent: contextlib.ExitStack) -> list[int]:
    """Descriptors of the caller's present directory and its three streams."""
    streams = enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__))
    present = [bool(stream) and _is_stream(number) for number, stream in streams]
    descriptors = [os.open(".", os.O_PATH)]
    lent.callback(os.close, descriptors[-1])
    for number in range(3):
        descriptors.append(os.dup(number) if present[number] else os.open(os.devnull, os.O_RDWR))
        lent.callback(os.close, descriptors[-1])
    return descriptors


def _is_stream(number: int) -> bool:
    """False if the program closed it, even if a descriptor of ours has since got its number."""
    try:
        return os.get_inheritable(number)
    except OSError:
        return False

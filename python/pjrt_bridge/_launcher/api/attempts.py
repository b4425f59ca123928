"""A launch from its assignment to its outcome: a loop of attempts, on one thread."""

import contextlib
import logging
import math
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from pjrt_bridge import _job_variables, native
from pjrt_bridge._errors import (
    InvalidArgumentError,
    StatusCode,
    UnavailableError,
    make_error,
    system_errors,
)
from pjrt_bridge._launcher.api.launch import Succeeded
from pjrt_bridge._launcher.control import blame, rendezvous
from pjrt_bridge._launcher.control.output import Output
from pjrt_bridge._launcher.control.planning import Assignment
from pjrt_bridge._launcher.control.requests import (
    CalledOffError,
    Requests,
    StartDeadline,
    Stop,
)
from pjrt_bridge._launcher.control.settings import template_lifetime
from pjrt_bridge._launcher.control.signal_relay import relaying_signals
from pjrt_bridge._launcher.control.supervisor import Supervisor, discard_until_end
from pjrt_bridge._launcher.control.tracker import TrackerPipe
from pjrt_bridge._launcher.control.writer import say
from pjrt_bridge._launcher.system import (
    confinement,
    cpython,
    directory,
    signal_state,
    stacks,
    variables,
)
from pjrt_bridge._launcher.template.caller import cache, preloading
from pjrt_bridge._launcher.wire import listing, pickling
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.messages import (
    FunctionJob,
    Job,
    LaunchDescriptors,
    LaunchOrder,
    Needs,
    PlainJob,
    Recipe,
)
from pjrt_bridge._launcher.wire.parcel import Parcel
from pjrt_bridge._values import EnvironmentChanges

# For a keeper that a template may have forked, though it never said so.
_SECONDS_FOR_STRAYS = 2


class Attempts:
    """Made on the thread that asks for the launch, and notes that moment's environment, directory
    and streams. Then either `run` or `abandon` must be called, once, on any thread.
    """

    def __init__(self, assignment: Assignment) -> None:
        plan, settings = assignment.plan, assignment.settings
        self.requests = Requests()
        self._assignment = assignment
        self._deadline = time.monotonic() + (settings.timeout or math.inf)
        self._supervisor: Supervisor | None = None  # The latest attempt's.
        self._restart_count = 0
        self._started = time.time()
        self._has_workers = threading.Event()
        self._argv = [*assignment.job.argv]
        self._lent = contextlib.ExitStack()  # What workers are given, until the last have it.
        with system_errors("start the launch"), contextlib.ExitStack() as undo:
            undo.push(self._lent)
            if assignment.call:
                self._lent.callback(assignment.call.close)
            if settings.max_restarts and plan.host_count > 1:
                raise InvalidArgumentError(
                    f"max_restarts works on one host, and this job spans {plan.host_count}.",
                    "Across hosts, start one task on each with `torchrun --max-restarts N`.",
                )
            self._environment = dict(os.environ)
            variables.apply_changes(self._environment, settings.env, plan.import_environment)
            self._keep_warm, self._idle_seconds = template_lifetime(settings, self._environment)
            if settings.log_dir:
                self._environment["PYTHONUNBUFFERED"] = "1"  # So a crash leaves nothing unlogged.
            self._signals = _signals_for(assignment.job)
            self._sys_path = _absolute_sys_path()
            self._named = preloading.named(assignment)
            self._forecast = preloading.forecast(assignment, self._named, self._sys_path)
            self._confinement = confinement.of_this_thread(), confinement.filter_origin()
            self._surroundings = _surroundings(self._lent)
            self._tracker = TrackerPipe(self._lent)
            undo.callback(self._tracker.close)
            ranks = map(assignment.ordinals, range(plan.selection.process_count))
            known = [] if assignment.numbered_late else [rank for each in ranks for rank in each]
            self._output = Output(settings, known)
            undo.pop_all()

    def abandon(self) -> None:
        self._lent.close()
        self._tracker.close()
        self._output.close(lambda: True)
        self._has_workers.set()

    def stop(self, manner: Stop) -> None:
        self.requests.ask_to_stop(manner)

    def pids(self) -> list[int]:
        while not self._has_workers.wait(0.1):  # In slices, so that signal handlers run.
            pass
        return [worker.pid for worker in self._workers() if worker.pid]

    def stacks(self) -> str:
        self.pids()
        running = [each for each in self._workers() if each.pid and each.exit_code is None]
        found = stacks.collect([worker.pid for worker in running])
        places = {rank: found[worker.pid] for worker in running for rank in worker.ordinals}
        return stacks.grouped(places) or "No worker is running."

    def _workers(self) -> list[blame.WorkerRecord]:
        return self._supervisor.workers if self._supervisor else []

    def run(self) -> Callable[[], list[Any]]:
        """Returns or raises once every process is gone. What it returns gives the results, or
        raises the workers' error. That unpickles, so it is left to the thread that wants them.
        """
        with contextlib.ExitStack() as stack, system_errors("go on with the launch"):
            stack.callback(self._has_workers.set)
            stack.push(self._lent)
            stack.callback(self._tracker.close)
            if self._assignment.call:
                stack.callback(self._assignment.call.kept.clear)
            try:
                stack.enter_context(self.requests.listening())
            finally:  # Inside that block, since a deferred SIGTERM ends the caller after it.
                stack.callback(self._output.close, self._is_hurried)
            self._output.start()
            self._listing = stack.enter_context(contextlib.closing(listing.Entry(listing.LAUNCH)))
            try:
                while self._should_restart(supervisor := self._attempt()):
                    self._restart_count += 1
            except CalledOffError:
                return _cancelled
            return self._outcome(supervisor)

    def _is_hurried(self) -> bool:
        return self.requests.want_an_end() or time.monotonic() > self._deadline

    def _attempt(self) -> Supervisor:
        assignment, settings = self._assignment, self._assignment.settings
        supervisor = Supervisor(
            assignment,
            self._deadline,
            self.requests,
            self._output,
            self._tracker,
            self._note_workers,
        )
        self._has_workers.clear()
        self._supervisor = supervisor
        self._note_workers()
        path = directory.choose()
        with contextlib.ExitStack() as stack:
            shared = stack.enter_context(self._shared_variables(path))
            order = LaunchOrder(
                assignment.job,
                path,
                self._sys_path,
                self._environment,
                shared,
                assignment.plan.worker_environments,
                preloading.is_fresh(assignment),
                self._output.piped,
                self._output.is_by_rank,
                grace_period=settings.grace_period,
                signals=self._signals,
            )
            stack.callback(shutil.rmtree, path, ignore_errors=True)  # Lest its keeper was killed.
            control, reports = self._submit(order, stack)
            if self._restart_count == settings.max_restarts:
                self._lent.close()
            supervisor.run(control, reports)
        self._deadline = supervisor.policy.deadline
        if supervisor.failures or supervisor.timed_out:
            for worker in supervisor.workers:
                for parcel in worker.results.values():
                    parcel.close()  # It may be large, and the error keeps the record.
        return supervisor

    @contextlib.contextmanager
    def _shared_variables(self, path: Path) -> Iterator[EnvironmentChanges]:
        plan, settings = self._assignment.plan, self._assignment.settings
        if isinstance(self._assignment.job, PlainJob):
            yield {}
            return
        shared = {**plan.shared_environment, **self._assignment.variables}
        shared[directory.VARIABLE] = str(path)
        if settings.max_restarts:
            count = _job_variables.restart_count(self._environment) + self._restart_count
            shared[_job_variables.RESTART_COUNT] = str(count)
            shared[_job_variables.MAX_RESTARTS] = str(settings.max_restarts)
        with rendezvous.variables(plan, settings, self._environment) as meeting_place:
            yield shared | meeting_place

    def _needs(self, order: LaunchOrder) -> Needs:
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
            tuple(self._assignment.plan.unsafe_imports),
            *self._confinement,
        )
        forecast, path = self._forecast, self._sys_path
        return Needs(recipe, forecast, environment, varying, path, self._argv, self._idle_seconds)

    def _submit(self, order: LaunchOrder, stack: contextlib.ExitStack) -> tuple[Channel, Channel]:
        """Has a keeper start the workers. Returns the channels from it and from them."""
        call, start_by = self._assignment.call, StartDeadline(self._deadline, self.requests)
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as theirs:
            control, keepers_control = _channels(stack, theirs)
            reports, workers_reports = _channels(stack, theirs)
            on_failure.callback(discard_until_end, control, _SECONDS_FOR_STRAYS)
            on_failure.callback(control.hang_up)
            stack.enter_context(relaying_signals(control))
            given = LaunchDescriptors(
                keepers_control, workers_reports, self._tracker.theirs, *self._surroundings
            )
            descriptors = [*given, *(call.descriptors if call else ())]
            # A template that a worker left behind would be ended with that worker's launch.
            keep_warm = self._keep_warm and not order.fresh and directory.VARIABLE not in os.environ
            submission = cache.Submission(
                self._needs(order), order, descriptors, start_by, keep_warm
            )
            stack.enter_context(cache.running(submission))
            on_failure.pop_all()
        return control, reports

    def _note_workers(self) -> None:
        selection, workers = self._assignment.plan.selection, self._workers()
        devices = iter(f"{selection.accelerator}:{index}" for index in selection.devices)
        ranks = [
            (listing.Rank(rank, worker.pid, next(devices, "")), worker.exit_code)
            for worker in workers
            for rank in worker.ordinals
        ]
        running = [rank for rank, exit_code in ranks if rank.pid and exit_code is None]
        self._listing.publish(
            command=self._argv,
            started=self._started,
            restart_count=self._restart_count,
            workers=[*map(vars, running)],
        )
        if all(worker.pid for worker in workers):
            self._has_workers.set()

    def _should_restart(self, attempt: Supervisor) -> bool:
        limit = self._assignment.settings.max_restarts
        if self._restart_count == limit or attempt.running or not attempt.failures:
            return False
        culprit = blame.find_culprit([*attempt.failures.values()])
        is_verdict = culprit.raised and culprit.raised.is_for_caller
        if attempt.timed_out or self._is_hurried() or is_verdict:
            return False
        say(
            f"rank {culprit.rank} {culprit.outcome()}. "
            f"Starting the workers again ({self._restart_count + 1} of {limit})."
        )
        return True

    def _outcome(self, attempt: Supervisor) -> Callable[[], list[Any]]:
        workers = attempt.workers
        if attempt.running:
            raise UnavailableError(
                f"The process that starts and watches the workers failed: {attempt.breakage}.",
                "Check the host's free memory, and its limits on processes and open files.",
            )
        if attempt.timed_out:
            raise blame.timeout_error(self._assignment.settings.timeout, workers)
        if not attempt.failures:
            results = {key: value for each in workers for key, value in each.results.items()}
            return Succeeded(_unpack_results, results)
        # Ctrl-C or the deferred SIGTERM is about to end the caller, before it could show the error.
        self.requests.want_an_end()
        is_ending = self.requests.sigterm or Stop.INTERRUPT in self.requests.stops
        if is_ending and (failed := [w for w in attempt.failures.values() if w.is_worth_telling]):
            say(str(blame.describe_failure(blame.find_culprit(failed), workers)), logging.ERROR)
        if attempt.called_off:
            return _cancelled
        culprit = blame.find_culprit([*attempt.failures.values()])

        def fail() -> list[Any]:
            raise blame.failure_error(culprit, workers)

        return fail


def _cancelled() -> NoReturn:
    raise make_error(StatusCode.CANCELLED, "The launch was stopped before it had finished.")


def _unpack_results(parcels: dict[int, Parcel]) -> list[Any]:
    results = []
    for ordinal in sorted(parcels):
        try:
            results.append(pickling.unpack_parcel(parcels[ordinal]))
        except Exception as error:
            raise make_error(
                StatusCode.DATA_LOSS,
                f"Cannot unpickle the result of rank {ordinal}: {error!r}",
                "Return plain data, or objects whose classes the caller can import.",
            ) from error
    return results


def _signals_for(job: Job) -> signal_state.SignalState:
    ignored, blocked = signal_state.of_this_thread()
    reset = () if isinstance(job, FunctionJob) else _job_variables.HANDLED_SIGNALS
    return signal_state.SignalState(ignored.difference(reset), blocked)


def _absolute_sys_path() -> list[str]:
    entries = []
    for entry in sys.path:
        with contextlib.suppress(FileNotFoundError):  # The working directory has been removed.
            entries += [os.path.abspath(entry)] if isinstance(entry, str) else []
    return entries


def _channels(kept: contextlib.ExitStack, lent: contextlib.ExitStack) -> tuple[Channel, int]:
    ours, theirs = Channel.pair()
    kept.callback(ours.close)
    lent.callback(theirs.close)
    return ours, theirs.fileno()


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

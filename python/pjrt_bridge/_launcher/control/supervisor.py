"""The wait loop of one attempt: it follows the workers, and does what the stop policy says.

A paused reader, a slow disk or a stuck worker must not delay a timeout or a signal. So other
threads write output and collect stacks, and the loop sleeps in `poll`. Outside `poll` it waits only
briefly for a log line (see `writer.say`), and for writes to the keeper and the resource tracker.
"""

import contextlib
import functools
import os
import select
import signal
import time
from collections.abc import Callable

from pjrt_bridge._errors import Error
from pjrt_bridge._launcher.control.blame import WorkerRecord
from pjrt_bridge._launcher.control.requests import Requests, Stop
from pjrt_bridge._launcher.control.setup import Setup
from pjrt_bridge._launcher.control.stalls import Stalls
from pjrt_bridge._launcher.control.stop_policy import Action, State, StopPolicy
from pjrt_bridge._launcher.control.writer import in_background, say
from pjrt_bridge._launcher.system import stacks
from pjrt_bridge._launcher.wire import messages
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.parcel import Parcel

_LONGEST_SLEEP = 3600
_TOLD_TO_STOP = (State.INTERRUPTED, State.STOPPING, State.KILLED)


class Supervisor:
    """The attributes without an underscore say how the attempt went."""

    def __init__(
        self, setup: Setup, deadline: float, requests: Requests, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called when the workers' pids or ranks may have changed."""
        self._assignment = assignment = setup.assignment
        self._requests = requests
        self._output = setup.output
        self._tracker = setup.tracker
        self._on_change = on_change
        self._debuggers: list[int] = []
        self._channels: dict[Channel, Callable[[Channel], None]] = {}  # Those not yet ended.
        self._has_changed = False
        job, selection = assignment.job, assignment.plan.selection
        self._is_plain = isinstance(job, messages.PlainJob)
        replicas = range(selection.devices_per_process)
        returns = isinstance(job, messages.FunctionJob) and not self._is_plain
        self.workers = [
            WorkerRecord(
                assignment.ordinals(local_rank),
                expected_results=len(replicas) if returns else 0,
                unnumbered={*replicas} if assignment.numbered_late else set(),
            )
            for local_rank in range(selection.process_count)
        ]
        self.stalls = Stalls(assignment, self.workers, self._is_paused, requests.ring)
        self.stalled = False  # Whether that is what ended it.
        self._has_stacks = False
        self.policy = StopPolicy(deadline, assignment.settings.grace_period)
        self.running = set(range(len(self.workers)))
        self.failures: dict[int, WorkerRecord] = {}  # In the order that they became known.
        self.breakage = "it was killed"  # Why the keeper ended, if workers were still running.
        self.timed_out = False
        self.called_off = False  # Whether a request to stop came while all was well.

    def run(self, control: Channel, reports: Channel) -> None:
        """Returns or raises only once every process of the attempt is gone."""
        self._control, self._reports = control, reports
        self._channels = {control: self._hear_keeper, reports: self._hear_workers}
        try:
            while self.running and control in self._channels:
                self._heed_requests()
                if self._has_stacks:
                    self._has_stacks = False
                    self.policy.stacks_noted(time.monotonic())
                if action := self.policy.take_action(time.monotonic()):
                    self._perform(action)
                if self._assignment.line and self.policy.state is not State.RUNNING:
                    self._assignment.line.hang_up()  # An idle worker may outlive any signal.
                self._pump(self.policy.next_action_at() - time.monotonic())
        finally:
            self._finish()

    @property
    def is_debugging(self) -> bool:
        return bool(self._debuggers)

    def _is_paused(self) -> bool:
        return self.is_debugging or self.policy.state is not State.RUNNING

    def _heed_requests(self) -> None:
        requests, now = self._requests, time.monotonic()
        requests.want_an_end()
        if requests.stops and self.policy.state in (State.RUNNING, State.PREEMPTED):
            self.called_off = not self.failures
        if Stop.KILL in requests.stops and self.policy.state is not State.KILLED:
            self.policy.kill_requested(now)
        elif Stop.INTERRUPT in requests.stops:
            self.policy.interrupt_requested(now)
        elif requests.stops:
            self.policy.stop_requested(now)
        # A stall of lasting workers ends only their call.
        if self.stalls.expired and not self._assignment.line and self.policy.state is State.RUNNING:
            self.stalled = True
            self.policy.worker_failed(now, is_symptom=False)
        while requests.signals:
            self._control.send(requests.signals.pop(0))

    def _perform(self, action: Action) -> None:
        if action is Action.KILL:
            self._send(signal.SIGKILL, self.running)
            return
        if action is Action.INTERRUPT:
            self._send(signal.SIGINT, self._not_leaving())
            return
        if action is Action.TIME_OUT:
            self.timed_out = True
            in_background(self._collect_stacks)
            return
        if late := [
            n for n in self._not_leaving() if signal.SIGINT in self.workers[n].signals_sent
        ]:
            say(
                f"rank {self.workers[min(late)].rank} has not ended in the grace period of "
                f"{self._assignment.settings.grace_period:g} s after Ctrl-C, and gets SIGTERM."
            )
        self._send(signal.SIGTERM, self._not_leaving())

    def _collect_stacks(self) -> None:
        try:
            found = stacks.collect([each.pid for each in self.workers if each.is_running])
            for worker in self.workers:
                worker.stack = found.get(worker.pid) or worker.stack
        finally:
            self._has_stacks = True
            self._requests.ring()

    def _not_leaving(self) -> set[int]:
        """One that has raised is leaving already, through its exit handlers."""
        return {n for n in self.running if not self.workers[n].raised}

    def _send(self, number: int, local_ranks: set[int]) -> None:
        for local_rank in local_ranks:
            self.workers[local_rank].signals_sent.add(number)
        self._control.send(messages.SendSignal(number, [*local_ranks]))

    def _pump(self, seconds: float) -> None:
        """Handles what is ready, or becomes so within the time."""
        pipes, seconds_for_output = self._output.tend()
        handlers: dict[int, Callable[[], object]] = {
            **{
                each.fileno(): functools.partial(hear, each)
                for each, hear in self._channels.items()
            },
            **{pipe: functools.partial(self._output.read, pipe) for pipe in pipes},
            self._requests.fileno(): self._requests.want_an_end,
        }
        if self._tracker.ours is not None:
            handlers[self._tracker.ours] = self._tracker.pass_on
        poller = select.poll()
        for descriptor in handlers:
            poller.register(descriptor, select.POLLIN)
        seconds = max(min(seconds, seconds_for_output, _LONGEST_SLEEP), 0)
        for descriptor, _ in poller.poll(seconds * 1000):
            handlers[descriptor]()
        if self._has_changed:
            self._has_changed = False
            self._on_change()

    def _hear_keeper(self, control: Channel) -> None:
        message, descriptors = control.receive()
        match message:
            case messages.Started(local_rank, pid):
                self.workers[local_rank].pid = pid
                self._add_pipes(descriptors, local_rank, 0)
                self._has_changed |= local_rank == len(self.workers) - 1
            case messages.Exited(local_rank, exit_code, crash, peak_bytes, lacked_memory):
                worker = self.workers[local_rank]
                worker.peak_bytes, worker.lacked_memory = peak_bytes, lacked_memory
                self._hear_workers(self._reports)  # Whatever it reported came before its end.
                self._note_exit(local_rank, exit_code, crash)
            case messages.PassedOn(signal.SIGTERM):
                for worker in self.workers:
                    worker.signals_sent.add(signal.SIGTERM)
                if not self._requests.stops:
                    self.policy.sigterm_passed_on()
            case messages.PassedOn():
                self.policy.checkpoint_signal_passed_on(time.monotonic())
            case messages.LeftRunning(programs):
                say(
                    f"ended what the workers left running: {', '.join(programs)}. If its work "
                    "matters, have the worker wait for it."
                )
            case messages.Broken(reason):
                self.breakage = reason
            case None:
                del self._channels[control]

    def _hear_workers(self, reports: Channel) -> None:
        while reports in self._channels and reports.wait(0):
            message, descriptors = reports.receive()
            match message:
                case messages.Returned(local_rank, ordinal, pickled):
                    self.workers[local_rank].results[ordinal] = Parcel(
                        pickled, descriptors
                    ).compact()
                case messages.Raised(local_rank) if not self.workers[local_rank].raised:
                    worker = self.workers[local_rank]
                    stopping = self.policy.state in _TOLD_TO_STOP
                    obeyed = message.is_exit and bool(worker.signals_sent)
                    worker.raised, worker.told_to_stop_first = message, stopping or obeyed
                    self._note_failure(local_rank)
                case messages.Opened(local_rank, replica):
                    self._add_pipes(descriptors, local_rank, replica)
                case messages.Listening(local_rank) if self._assignment.line:
                    ranks = self.workers[local_rank].ordinals
                    self._assignment.line.connect(ranks, descriptors, len(self.workers))
                case messages.Waiting():
                    self.stalls.follow()
                case messages.Numbered(local_rank, replica, ordinal):
                    self.workers[local_rank].ordinals[replica] = ordinal
                    self.workers[local_rank].unnumbered.discard(replica)
                    self._has_changed = True
                case messages.Debugging(local_rank, True):
                    self._set_debuggers([*self._debuggers, local_rank])
                case messages.Debugging(local_rank) if local_rank in self._debuggers:
                    self._debuggers.remove(local_rank)
                    self._set_debuggers(self._debuggers)
                case None:
                    del self._channels[reports]

    def _add_pipes(self, descriptors: list[int], local_rank: int, replica: int) -> None:
        rank = functools.partial(self.workers[local_rank].rank_of, replica)
        self._output.add_pipes(descriptors, local_rank, rank)

    def _set_debuggers(self, local_ranks: list[int]) -> None:
        self._debuggers = local_ranks
        self.policy.set_paused(time.monotonic(), bool(local_ranks))

    def _note_exit(self, local_rank: int, exit_code: int, crash: str) -> None:
        worker = self.workers[local_rank]
        worker.exit_code, worker.stack = exit_code, crash or worker.stack
        self.running.discard(local_rank)
        self._has_changed = True
        self._set_debuggers([other for other in self._debuggers if other != local_rank])
        if self._assignment.on_exit:
            self._assignment.on_exit(local_rank, exit_code)
        if worker.failed and not self._is_plain:
            self._note_failure(local_rank)

    def _note_failure(self, local_rank: int) -> None:
        worker, now = self.workers[local_rank], time.monotonic()
        if self.policy.state is State.RUNNING and now < self.policy.checkpoint_ends:
            say(
                f"rank {worker.rank} {worker.outcome()}. The others have up to "
                f"{self.policy.checkpoint_ends - now:.0f} s to finish a checkpoint."
            )
        self.failures.setdefault(local_rank, worker)
        self.policy.worker_failed(now, worker.lost_a_peer or worker.was_interrupted)

    def _finish(self) -> None:
        """Has the keeper end whatever is left, and waits until it has."""
        self._control.hang_up()
        if self.running:  # Their pipes may be what has used up this process's descriptors.
            discard_until_end(self._control, None)
        for local_rank in self.running if self._assignment.on_exit else ():
            self._assignment.on_exit(local_rank, -signal.SIGKILL)  # type: ignore[misc]
        while not self.running and self._control in self._channels:
            self._pump(_LONGEST_SLEEP)  # Their orphans may still write.
        self._output.drain()
        self._tracker.pass_on()
        for worker in self.failures.values():
            details = worker.raised.traceback if worker.raised else worker.stack
            ending = f"{details}pjrt-bridge: rank {worker.rank} {worker.outcome()}\n"
            self._output.log(worker.rank, ending.encode(errors="backslashreplace"))


def discard_until_end(control: Channel, seconds: float | None) -> None:
    """The channel ends when the keeper has gone, and left nothing."""
    while control.wait(seconds):
        with contextlib.suppress(Error):
            message, descriptors = control.receive()
            if message is None:
                return
            for descriptor in descriptors:
                os.close(descriptor)

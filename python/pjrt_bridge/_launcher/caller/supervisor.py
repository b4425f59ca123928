"""The caller's one wait loop: it follows the workers, and decides when to stop them."""

import contextlib
import functools
import logging
import math
import os
import selectors
import shutil
import signal
import time

from pjrt_bridge._errors import Error, UnavailableError
from pjrt_bridge._launcher.caller import blame
from pjrt_bridge._launcher.caller.blame import WorkerRecord
from pjrt_bridge._launcher.caller.output import Output
from pjrt_bridge._launcher.caller.settings import Settings
from pjrt_bridge._launcher.wire import messages
from pjrt_bridge._launcher.wire.channel import Channel, read_and_close
from pjrt_bridge._values import LaunchPlan

# SIGUSR1 and SIGUSR2 may announce pre-emption or may be routine, so the patience that they earn
# a checkpoint has an end. That of SIGTERM has none.
_CHECKPOINT_SECONDS = 600
# The least that a lost connection waits for its cause to show itself.
_SECONDS_FOR_CAUSE = 1.0
_SECONDS_FOR_STACKS = 1.0
_LONGEST_SLEEP = 3600


class Supervisor:
    def __init__(
        self,
        launch: messages.Launch,
        plan: LaunchPlan,
        settings: Settings,
        deadline: float,
        control: Channel,
        reports: Channel,
        output: Output,
    ) -> None:
        self._launch = launch
        self._settings = settings
        self._control = control
        self._reports = reports
        self._output = output
        replicas = plan.selection.devices_per_process
        results = replicas if isinstance(launch.job, messages.FunctionJob) else 0
        self._workers = [
            WorkerRecord((plan.first_process_index + local_rank) * replicas, results)
            for local_rank in range(plan.selection.process_count)
        ]
        self._running = set(range(len(self._workers)))
        self._failures: dict[int, WorkerRecord] = {}  # In the order that they became known.
        self._debuggers: list[int] = []
        self._keeper_gone = False
        self._breakage = "it was killed"
        self._timed_out = False
        self._stopping = False
        # Moments on the monotonic clock.
        self._deadline = deadline
        self._stop_at = math.inf
        self._kill_at = math.inf
        self._patient_until = -math.inf
        self._selector = selectors.PollSelector()
        self._selector.register(control, selectors.EVENT_READ, self._hear_keeper)
        self._selector.register(reports, selectors.EVENT_READ, self._hear_workers)

    def run(self) -> dict[int, bytes]:
        """Returns or raises only once every process of the launch is gone."""
        try:
            self._watch()
        except BaseException:  # Such as Ctrl-C. A second one skips the grace period.
            self._patient_until = -math.inf
            self._stop()
            self._watch()
            raise
        finally:
            self._finish()
        if error := self._error():
            # The deferred SIGTERM is about to end the caller, before it could show the error.
            if self._patient_until == math.inf and any(w.is_worth_telling for w in self._workers):
                logging.getLogger("pjrt_bridge").error("pjrt-bridge: %s", error)
            raise error
        return {key: value for worker in self._workers for key, value in worker.results.items()}

    def _watch(self) -> None:
        while self._running and not self._keeper_gone:
            now = time.monotonic()
            deadline = math.inf if self._debuggers or self._stopping else self._deadline
            stop_at = math.inf if self._stopping else max(self._stop_at, self._patient_until)
            kill_at = max(self._kill_at, self._patient_until)
            if now >= deadline:
                self._time_out()
            elif now >= stop_at:
                self._stop()
            elif now >= kill_at:
                self._kill_at = math.inf
                self._send(signal.SIGKILL, self._running)
            else:
                self._pump(min(deadline, stop_at, kill_at) - now)

    def _pump(self, seconds: float) -> None:
        started, paused = time.monotonic(), bool(self._debuggers)
        seconds = min(seconds, self._output.release_stale() or _LONGEST_SLEEP)
        for key, _ in self._selector.select(seconds):
            key.data()
        if paused:
            self._deadline += time.monotonic() - started

    def _stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._kill_at = time.monotonic() + self._settings.grace_period
            # One that has raised is leaving already, through its exit handlers.
            self._send(signal.SIGTERM, {n for n in self._running if not self._workers[n].raised})

    def _send(self, number: int, local_ranks: set[int]) -> None:
        for local_rank in local_ranks:
            self._workers[local_rank].signals_sent.add(number)
        self._control.send(messages.SendSignal(number, [*local_ranks]))

    def _time_out(self) -> None:
        if not self._failures:
            self._timed_out = True
            self._collect_stacks()
        self._patient_until = -math.inf
        self._stop()

    def _collect_stacks(self) -> None:
        if isinstance(self._launch.job, messages.ProgramJob):
            return
        self._control.send(messages.SendSignal(messages.STACK_SIGNAL, [*self._running]))
        give_up_at = time.monotonic() + _SECONDS_FOR_STACKS
        while time.monotonic() < give_up_at and not all(map(self._read_stack, self._running)):
            self._pump(0.01)

    def _read_stack(self, local_rank: int) -> str:
        with contextlib.suppress(OSError):
            file = messages.stack_file(self._launch.directory, local_rank)
            return blame.without_launcher_frames(file.read_text(errors="replace"))
        return ""

    def _hear_keeper(self) -> None:
        message, descriptors = self._control.receive()
        match message:
            case messages.Started(local_rank, pid):
                self._workers[local_rank].pid = pid
                for number, pipe in zip(self._launch.relayed, descriptors, strict=True):
                    os.set_blocking(pipe, False)
                    relay = functools.partial(self._relay, local_rank, number, pipe)
                    self._selector.register(pipe, selectors.EVENT_READ, relay)
            case messages.Exited(local_rank, exit_code):
                self._hear_workers()  # Whatever it reported came before its end.
                self._note_exit(local_rank, exit_code)
            case messages.PassedOn(signal.SIGTERM):
                for worker in self._workers:
                    worker.signals_sent.add(signal.SIGTERM)
                self._patient_until = self._deadline = math.inf
            case messages.PassedOn():
                until = time.monotonic() + _CHECKPOINT_SECONDS
                self._patient_until = max(self._patient_until, until)
            case messages.Broken(reason):
                self._breakage = reason
            case None:
                self._keeper_gone = True
                self._selector.unregister(self._control)

    def _hear_workers(self) -> None:
        while self._reports in self._selector.get_map() and self._reports.wait(0):
            message, descriptors = self._reports.receive()
            match message:
                case messages.Returned(local_rank, ordinal):
                    self._workers[local_rank].results[ordinal] = read_and_close(descriptors[0])
                case messages.Raised(local_rank) if not self._workers[local_rank].raised:
                    worker = self._workers[local_rank]
                    obeyed = message.is_exit and bool(worker.signals_sent)
                    worker.raised, worker.told_to_stop_first = message, self._stopping or obeyed
                    self._note_failure(local_rank)
                case messages.Debugging(local_rank, True):
                    self._debuggers.append(local_rank)
                case messages.Debugging(local_rank) if local_rank in self._debuggers:
                    self._debuggers.remove(local_rank)
                case None:
                    self._selector.unregister(self._reports)

    def _note_exit(self, local_rank: int, exit_code: int) -> None:
        worker = self._workers[local_rank]
        worker.exit_code = exit_code
        self._running.discard(local_rank)
        self._debuggers = [other for other in self._debuggers if other != local_rank]
        if worker.failed or self._timed_out:
            worker.stack = self._read_stack(local_rank)
        if worker.failed:
            self._note_failure(local_rank)

    def _note_failure(self, local_rank: int) -> None:
        worker, now = self._workers[local_rank], time.monotonic()
        if not self._failures and now < self._patient_until < math.inf:
            logging.getLogger("pjrt_bridge").warning(
                "pjrt-bridge: rank %d %s. The others have up to %.0f s to finish a checkpoint.",
                *(worker.rank, worker.outcome(), self._patient_until - now),
            )
        self._failures.setdefault(local_rank, worker)
        # The peer that it lost may still be on its way out, with the real error.
        wait = max(self._settings.grace_period, _SECONDS_FOR_CAUSE) if worker.lost_a_peer else 0
        self._stop_at = min(self._stop_at, now + wait)

    def _relay(self, local_rank: int, number: int, pipe: int) -> bool:
        """Returns whether there may be more to read at once."""
        try:
            data = os.read(pipe, 65536)
        except BlockingIOError:
            return False
        if data:
            self._output.feed(local_rank, number, data)
        else:
            self._selector.unregister(pipe)
            os.close(pipe)
        return bool(data)

    def _pipes(self) -> list[selectors.SelectorKey]:
        return [key for key in self._selector.get_map().values() if isinstance(key.fileobj, int)]

    def _finish(self) -> None:
        """Has the keeper end whatever is left, and waits until it has."""
        try:
            self._control.hang_up()
            while not self._keeper_gone:
                self._hear_keeper()
            shutil.rmtree(
                self._launch.directory, ignore_errors=True
            )  # If it and the template died.
            for key in self._pipes():
                while key.data():
                    pass
        finally:
            for key in self._pipes():
                os.close(key.fd)
            self._selector.close()
        for local_rank, worker in self._failures.items():
            details = worker.raised.traceback if worker.raised else worker.stack
            ending = f"{details}pjrt-bridge: rank {worker.rank} {worker.outcome()}\n"
            self._output.log(local_rank, ending.encode(errors="backslashreplace"))
        self._output.close()

    def _error(self) -> Error | None:
        if self._running:
            return UnavailableError(
                f"The process that starts and watches the workers failed: {self._breakage}.",
                "Check the host's free memory, and its limits on processes and open files.",
            )
        if self._timed_out:
            return blame.timeout_error(self._settings.timeout, self._workers)
        if self._failures:
            return blame.failure_error([*self._failures.values()], self._workers)
        return None

"""A launch from its assignment to its outcome: a set of workers, and another for each restart."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from pjrt_bridge._errors import (
    StatusCode,
    UnavailableError,
    make_error,
    system_errors,
)
from pjrt_bridge._launcher.api.launch import Succeeded
from pjrt_bridge._launcher.control import blame
from pjrt_bridge._launcher.control.planning import Assignment
from pjrt_bridge._launcher.control.requests import CalledOffError, Requests, StartDeadline, Stop
from pjrt_bridge._launcher.control.setup import Setup
from pjrt_bridge._launcher.control.supervisor import Supervisor
from pjrt_bridge._launcher.control.workers import Workers
from pjrt_bridge._launcher.control.writer import say
from pjrt_bridge._launcher.wire import pickling


class Attempts:
    """Made on the thread that asks for the launch. Then either `run` or `abandon` must be called,
    once, on any thread.
    """

    def __init__(self, assignment: Assignment) -> None:
        self.requests = Requests()
        self._settings = assignment.settings
        self._has_workers = threading.Event()
        deadline = time.monotonic() + (self._settings.timeout or math.inf)
        self._setup = Setup(assignment)
        self.output = self._setup.output
        self.workers = Workers(self._setup, self.requests, deadline)  # The latest set.

    def abandon(self) -> None:
        self._setup.close(lambda: True)
        self._has_workers.set()

    def stop(self, manner: Stop) -> None:
        self.requests.ask_to_stop(manner)

    def pids(self) -> list[int]:
        while not self._has_workers.wait(0.1):  # In slices, so that signal handlers run.
            pass
        return self.workers.pids()

    def stacks(self) -> str:
        self.pids()
        return self.workers.stacks()

    def run(self) -> Callable[[], list[Any]]:
        """Returns or raises once every process is gone. What it returns gives the results, or
        raises the workers' error. That unpickles, so it is left to the thread that wants them.
        """
        with contextlib.ExitStack() as stack, system_errors("go on with the launch"):
            stack.callback(self._has_workers.set)
            try:
                stack.enter_context(self.requests.listening())
            finally:  # Inside that block, since a deferred SIGTERM ends the caller after it.
                stack.callback(self._setup.close, self._is_hurried)
            self._setup.output.start()
            try:
                self._run_attempts()
            except CalledOffError:
                return _cancelled
            return self._outcome(self.workers.supervisor)

    def _run_attempts(self) -> None:
        limit = self._settings.max_restarts
        if self._setup.must_wait:
            self._setup.wait_for_devices(StartDeadline(self._deadline(), self.requests))
            self.workers = Workers(self._setup, self.requests, self._deadline())
        for count in range(1, limit + 2):
            self.workers.run(self._has_workers.set)
            if count > limit or not (cause := self._cause_to_restart(self.workers.supervisor)):
                return
            say(f"{cause}Starting the workers again ({count} of {limit}).")
            self._has_workers.clear()
            self.workers = Workers(self._setup, self.requests, self._deadline(), count)

    def _deadline(self) -> float:
        return self.workers.supervisor.policy.deadline

    def _is_hurried(self) -> bool:
        return self.requests.want_an_end() or time.monotonic() > self._deadline()

    def _cause_to_restart(self, attempt: Supervisor) -> str | None:
        if attempt.running or attempt.timed_out or self._is_hurried():
            return None
        if attempt.stalled:
            return f"{attempt.stalls.error().message}\n"
        if not attempt.failures:
            return None
        culprit = blame.find_culprit([*attempt.failures.values()])
        is_final = culprit.raised and culprit.raised.is_for_caller
        return None if is_final else f"rank {culprit.rank} {culprit.outcome()}. "

    def _outcome(self, attempt: Supervisor) -> Callable[[], list[Any]]:
        workers = attempt.workers
        if attempt.running:
            raise UnavailableError(
                f"The process that starts and watches the workers failed: {attempt.breakage}.",
                "Check the host's free memory, and its limits on processes and open files.",
            )
        if attempt.timed_out:
            raise blame.timeout_error(self._settings.timeout, workers)
        if attempt.stalled:
            raise attempt.stalls.error()
        if not attempt.failures:
            results = {key: value for each in workers for key, value in each.results.items()}
            return Succeeded(pickling.Results(results).unpack)
        # Ctrl-C or the deferred SIGTERM is about to end the caller, before it could show the error.
        self.requests.want_an_end()
        is_ending = self.requests.sigterm or Stop.INTERRUPT in self.requests.stops
        if is_ending and (failed := [w for w in attempt.failures.values() if w.is_worth_telling]):
            say(str(blame.describe_failure(blame.find_culprit(failed), workers)), logging.ERROR)
        if attempt.called_off:
            return _cancelled
        culprit = blame.find_culprit([*attempt.failures.values()])

        def fail() -> list[Any]:
            raise blame.with_hint(blame.failure_error(culprit, workers), attempt.stalls.hopeless)

        return fail


def _cancelled() -> NoReturn:
    raise make_error(StatusCode.CANCELLED, "The launch was stopped before it had finished.")

"""A pool's trials, from their place in the queue to their futures."""

import atexit
import collections
import dataclasses
import itertools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from pjrt_bridge._errors import FailedPreconditionError, WorkerError
from pjrt_bridge._launcher.api import spawn
from pjrt_bridge._launcher.api.attempts import Attempts
from pjrt_bridge._launcher.api.lending import Lender, Loan
from pjrt_bridge._launcher.api.snapshot import PlainArguments
from pjrt_bridge._launcher.control import claims
from pjrt_bridge._launcher.control.planning import Assignment
from pjrt_bridge._launcher.control.requests import Stop
from pjrt_bridge._launcher.control.settings import Settings
from pjrt_bridge._launcher.control.writer import say
from pjrt_bridge._launcher.wire.trial import Trial
from pjrt_bridge._values import LaunchPlan

_LONGEST_WAIT = 0.1  # The main thread runs signal handlers only between waits.

_open: dict["TrialQueue", None] = {}


@dataclasses.dataclass(slots=True)
class QueuedTrial:
    fn: Callable[..., object]
    args: Sequence[Any]
    nprocs: int
    future: Future[Any] = dataclasses.field(default_factory=Future)
    number: int = 0
    environment: dict[str, str] | None = None  # As it was at `add`.
    _plain: PlainArguments = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        named = self.fn.kwargs.values() if type(self.fn) is Trial else ()
        self._plain = PlainArguments([*self.args, *named])

    def assign(self, plan: LaunchPlan, settings: Settings) -> Assignment:
        """Pickles the call as it was submitted."""
        fn, args = self.fn, self.args
        replaced: dict[int, object] = {}
        while True:
            assignment = spawn.assign(fn, args, plan, settings)
            # Only afterwards, since the caller may change an argument at any time.
            if (changed := self._plain.changed()).keys() <= replaced.keys():
                return assignment
            assert assignment.call
            assignment.call.close()
            replaced |= changed
            args = [replaced.get(id(each), each) for each in args]
            if type(fn) is Trial:
                fn = Trial(fn.fn, {k: replaced.get(id(v), v) for k, v in fn.kwargs.items()})


class TrialQueue:
    """Each of its threads supervises one launch at a time. Only the first trial in the queue may
    take devices, so one that needs several is not starved.
    """

    def __init__(self, lender: Lender, settings: Settings) -> None:
        self._lender = lender
        self._settings = dataclasses.replace(settings, env=lender.env)
        self._pid = os.getpid()
        self._earlier_uncaught = id(getattr(sys, "last_value", None))
        self._environment: dict[str, str] = {}  # The last trial's, which the next may share.
        self._numbers = itertools.count()
        self._turn = threading.Lock()  # Held by the thread that will take the next trial.
        self._changed = threading.Condition()  # Guards the rest, and the lender.
        self._waiting: collections.deque[QueuedTrial] = collections.deque()
        self._running: set[Attempts] = set()
        self._loans = 0
        self._threads: list[threading.Thread] = []
        self._threads_left = 0
        self._stops: list[Stop] = []
        self._is_closing = self._has_told = False
        self._waiting_since: float | None = None  # For devices that others hold.
        _open[self] = None
        atexit.unregister(_close_all)  # Newest first, as for a launch.
        atexit.register(_close_all)

    def add(self, trial: QueuedTrial) -> Future[Any]:
        with self._changed:
            if self._is_closing or os.getpid() != self._pid:
                raise FailedPreconditionError(
                    "The pool has been shut down, or belongs to another process.", "Make a new one."
                )
            if len(self._threads) < min(
                self._lender.most_at_once, self._loans + len(self._waiting) + 1
            ):
                thread = threading.Thread(target=self._serve, name="pjrt-bridge pool", daemon=True)
                thread.start()
                self._threads.append(thread)
                self._threads_left += 1
            if (environment := dict(os.environ)) != self._environment:
                self._environment = environment
            trial.number, trial.environment = next(self._numbers), self._environment
            self._waiting.append(trial)
            self._changed.notify_all()
        return trial.future

    def cancel_waiting(self) -> None:
        with self._changed:
            self._is_closing = True
            cancelled, self._waiting = self._waiting, collections.deque()
            self._changed.notify_all()
        for trial in cancelled:
            trial.future.cancel()
            trial.future.set_running_or_notify_cancel()

    def stop(self, error: BaseException | None) -> None:
        """Ends every trial, since the caller has raised `error`. A second call kills them."""
        with self._changed:
            self._stops.append(Stop.KILL if self._stops else Stop.after(error))
            for attempts in self._running:
                attempts.stop(self._stops[-1])
        self.cancel_waiting()

    def close_soon(self) -> None:
        if os.getpid() == self._pid:
            with self._changed:  # It is re-entrant, so a finaliser may come here.
                self._is_closing = True
                self._changed.notify_all()
                self._release_if_done()

    def close(self) -> None:
        self.close_soon()
        try:
            for thread in self._threads if os.getpid() == self._pid else ():
                while thread.is_alive() and thread is not threading.current_thread():
                    thread.join(_LONGEST_WAIT)
        except BaseException as error:
            self.stop(error)
            self.close()
            raise

    def _release_if_done(self) -> None:
        if self._is_closing and not self._threads_left:
            self._lender.close()
            _open.pop(self, None)

    def _serve(self) -> None:
        while started := self._next():
            self._run(*started)
            del started  # Its arguments and its result may be large.
        with self._changed:
            self._threads_left -= 1
            self._release_if_done()

    def _next(self) -> tuple[QueuedTrial, Loan | Exception] | None:
        with self._turn, self._changed:
            while self._waiting or not self._is_closing:
                if not self._waiting:
                    self._changed.wait()
                elif self._waiting[0].future.cancelled():
                    self._waiting.popleft().future.set_running_or_notify_cancel()
                elif loan := self._borrow(self._waiting[0].nprocs):
                    self._loans += 1
                    return self._waiting.popleft(), loan
                else:
                    self._changed.wait(claims.pause())
        return None

    def _borrow(self, nprocs: int) -> Loan | Exception | None:
        try:
            loan = self._lender.lend(nprocs)
            if loan or self._loans:  # A wait for our own trials has no timeout.
                self._waiting_since = None
            else:
                self._note_waiting(nprocs)
        except Exception as error:
            return error
        return loan

    def _note_waiting(self, nprocs: int) -> None:
        self._waiting_since = self._waiting_since or time.monotonic()
        is_late = time.monotonic() - self._waiting_since > (self._settings.timeout or math.inf)
        if is_late or not self._has_told:
            wanted = self._lender.host.waiting_message(self._lender.count_for(nprocs))
            if is_late:
                self._waiting_since = None
                raise claims.too_late(wanted)
            self._has_told = True
            say(f"the pool is waiting for {wanted}")

    def _run(self, trial: QueuedTrial, loan: Loan | Exception) -> None:
        is_wanted, result, failure = trial.future.set_running_or_notify_cancel(), None, None
        try:
            if isinstance(loan, Exception):
                raise loan
            result = self._launch(trial, loan) if is_wanted else None
        except BaseException as error:
            failure = error.with_traceback(None)
        with self._changed:
            self._loans -= 1
            if isinstance(loan, Loan):
                self._lender.take_back(loan)
            self._changed.notify_all()
        if failure and is_wanted:
            trial.future.set_exception(_own(failure) if type(trial.fn) is Trial else failure)
        elif is_wanted:
            trial.future.set_result(result[0] if result and type(trial.fn) is Trial else result)

    def _launch(self, trial: QueuedTrial, loan: Loan) -> list[Any]:
        settings, name = self._settings, f"trial {trial.number}"
        settings = dataclasses.replace(
            settings,
            log_dir=settings.log_dir and settings.log_dir / name.replace(" ", "-"),
            tag=lambda rank, _: f"[{name}{f', rank {rank}' * (trial.nprocs > 1)}] ",
        )
        plan = self._lender.plan(loan, trial.nprocs, settings, trial.environment or {})
        spawn.check_is_alone("DevicePool", plan.joins, plan.host_count)
        assignment = trial.assign(plan, settings)
        assignment.is_claimed, assignment.environment = True, trial.environment
        attempts = Attempts(assignment)
        with self._changed:
            self._running.add(attempts)
            for manner in self._stops:
                attempts.stop(manner)
        try:
            return attempts.run()()
        finally:
            with self._changed:
                self._running.remove(attempts)
            if attempts.requests.sigterm:  # It ends the caller once no launch is running.
                self.cancel_waiting()


def _own(error: BaseException) -> BaseException:
    """The function's own exception, if that has travelled. Its cause has the worker's traceback."""
    if isinstance(error, WorkerError) and isinstance(own := error.__cause__, Exception):
        own.__cause__, error.__cause__ = error, None
        return own
    return error


def _close_all() -> None:
    uncaught = getattr(sys, "last_value", None)
    for queue in [*_open]:
        if isinstance(uncaught, KeyboardInterrupt) and id(uncaught) != queue._earlier_uncaught:
            queue.stop(uncaught)
    try:
        for queue in [*_open]:
            queue.close()
    except BaseException as error:  # Such as Ctrl-C, which is meant for the other pools too.
        for queue in [*_open]:
            queue.stop(error)
            queue.close()
        raise


os.register_at_fork(after_in_child=_open.clear)

"""A launch as an object, which a thread of its own supervises."""

import atexit
import functools
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, Generic, Protocol, TypeVar

from pjrt_bridge import native
from pjrt_bridge._errors import Error, FailedPreconditionError, StatusCode, make_error
from pjrt_bridge._launcher.api.tracebacks import without_our_frames
from pjrt_bridge._launcher.control import signal_relay
from pjrt_bridge._launcher.control.requests import Stop
from pjrt_bridge._launcher.control.settings import seconds

T = TypeVar("T")

# The main thread runs signal handlers only between waits.
_LONGEST_WAIT = 0.1

# Launches that are running, or whose failure nobody has been told. A dict for its order.
_unsettled: dict["Launch[Any]", None] = {}
# Failures that give the program status 1 as it exits, unless a later exit handler collects them.
_failed_unheard: set[object] = set()


class Succeeded(functools.partial[list[Any]]):
    """Gives the results of work that is known to have ended well."""


class Work(Protocol):
    """What a launch does: `Attempts`, or a call that joins another launcher's job."""

    def run(self) -> Callable[[], list[Any]]:
        """Does the work. What it returns gives the results or raises the error, on any thread.
        That is called again after it has raised, since a signal handler may have cut it short.
        """

    def abandon(self) -> None: ...
    def stop(self, manner: Stop) -> None: ...
    def pids(self) -> list[int]: ...
    def stacks(self) -> str: ...


class Launch(Generic[T]):
    """Workers that run in the background. `start` makes one, and any thread may use it.

    As a context manager it waits for them at the end of the block, or stops them if the block
    raises. The program's own exit does the same, and fails if nobody has collected their error.
    """

    __module__ = "pjrt_bridge"

    def __init__(self, work: Work, daemon: bool = False) -> None:
        self._work = work
        self._daemon = daemon  # Whether the program's exit stops it in any case.
        self._pid = os.getpid()
        self._earlier_uncaught = id(getattr(sys, "last_value", None))
        self._thread: threading.Thread | None = None
        # Ctrl-C can come between any two lines of the main thread, and `Event` does not survive
        # that. `_claim` goes to whoever is first: the thread, to run the work, or `stop`, to
        # abandon it. `_gate` is held until `_has_ended`, and only shortens the waits for that.
        self._claim = threading.Lock()
        self._gate = threading.Lock()
        self._gate.acquire()
        self._has_ended = False
        self._collecting = threading.RLock()
        self._collect: Callable[[], list[T]] | None = None
        self._results: list[T] = []
        self._error: BaseException | None = None

    def pids(self) -> list[int]:
        """This host's workers, in order. Waits until they have started."""
        return self._own_work().pids()

    def stacks(self) -> str:
        """Where each worker is now. The job goes on."""
        return self._own_work().stacks()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the launch has ended, after waiting up to `timeout` seconds for that."""
        self._own_work()
        patience = math.inf if timeout is None else seconds("timeout", timeout, allow_zero=True)
        give_up_at = time.monotonic() + patience
        while not self._has_ended:
            if (left := give_up_at - time.monotonic()) <= 0:
                return False
            if self._gate.acquire(timeout=min(left, _LONGEST_WAIT)):
                self._gate.release()
        # Let go of it now. Freeing a Thread runs a callback, and if the collector did that during
        # a later launch, Python would swallow a Ctrl-C that was pending.
        thread, self._thread = self._thread, None
        if thread and thread.is_alive():
            thread.join(_LONGEST_WAIT)
        return True

    @without_our_frames
    def results(self) -> list[T]:
        """Waits, then returns or raises as `spawn` does. Ctrl-C during the wait ends the launch.
        Once that has ended, an interrupted call loses nothing, and can be made again.
        """
        self._stop_if_interrupted(self.wait)
        with self._collecting:
            _unsettled.pop(self, None)
            if self in _failed_unheard:
                _failed_unheard.remove(self)
                native._fail_at_exit(bool(_failed_unheard))
            if self._collect:
                self._results = self._collect()
                self._collect = None
        if self._error:
            raise self._error
        return self._results

    def stop(self) -> None:
        """Sends SIGTERM, then SIGKILL after the grace period. Returns when all are gone."""
        self._stop(Stop.TERMINATE)

    def _stop(self, manner: Stop) -> None:
        if not self._has_ended:
            self._own_work().stop(manner)
        if self._claim.acquire(blocking=False):
            self._work.abandon()
            self._error = make_error(StatusCode.CANCELLED, "The launch was never started.")
            self._has_ended = True
        try:
            self.wait()
        except BaseException:  # Such as a second Ctrl-C, which skips the grace period.
            self._work.stop(Stop.KILL)
            self.wait()
            raise
        _unsettled.pop(self, None)

    def __enter__(self) -> "Launch[T]":
        return self

    @without_our_frames
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is not None:
            self._stop_after(error)
        elif self in _unsettled:
            self.results()

    def _begin(self, and_wait: bool = False) -> "Launch[T]":
        def begin() -> None:
            _unsettled[self] = None
            # Newest first, so before the handlers that remove what the workers may be using.
            atexit.unregister(_settle_all)
            atexit.register(_settle_all)
            self._thread = threading.Thread(
                target=signal_relay.supervising_context().run,
                args=[self._supervise],
                name="pjrt-bridge launch",
                daemon=True,
            )
            try:
                self._thread.start()
            except RuntimeError as error:  # As in an exit handler, since Python 3.12.
                if and_wait:
                    return self._supervise()
                raise make_error(
                    StatusCode.RESOURCE_EXHAUSTED,
                    f"Cannot start the thread that supervises a launch: {error}",
                    "Check the limit on processes, and launch before the program begins to exit.",
                ) from None
            if and_wait:
                self.wait()

        self._stop_if_interrupted(begin)
        return self

    def _supervise(self) -> None:
        if not self._claim.acquire(blocking=False):
            return
        try:
            self._collect = self._work.run()
        except BaseException as error:
            self._error = error
        if isinstance(self._collect, Succeeded):
            _unsettled.pop(self, None)
        self._has_ended = True
        self._gate.release()

    def _own_work(self) -> Work:
        if os.getpid() != self._pid:
            raise FailedPreconditionError(
                "This launch belongs to the process that this one was forked from.",
                "Use it there.",
            )
        return self._work

    def _stop_if_interrupted(self, wait: Callable[[], object]) -> None:
        try:
            wait()
        except BaseException as error:
            self._stop_after(error)
            raise

    def _stop_after(self, error: BaseException | None) -> None:
        try:
            self._stop(Stop.after(error))
        except FailedPreconditionError:  # It runs in this process, or belongs to another.
            _unsettled.pop(self, None)

    def _settle(self) -> None:
        """At the program's exit."""
        uncaught = getattr(sys, "last_value", None)
        is_crashing = id(uncaught) != self._earlier_uncaught
        if self._daemon or (is_crashing and not self._has_ended):
            self._stop_after(uncaught)
            return
        try:
            self._stop_if_interrupted(self.wait)
            if not isinstance(self._collect, Succeeded):
                self.results()
        except BaseException as error:
            if isinstance(error, SystemExit) and not error.code:  # A join's function may exit.
                return
            if not self._has_ended or isinstance(error, KeyboardInterrupt):
                fail_program(self, None)
                raise
            fail_program(self, error)


def fail_program(unheard: object, error: BaseException | None) -> None:
    """In an exit handler, for something whose `error` nobody has collected."""
    _failed_unheard.add(unheard)
    native._fail_at_exit(True)
    if error:
        details = None if isinstance(error, Error) else error
        logging.getLogger("pjrt_bridge").error("pjrt-bridge: %s", error, exc_info=details)


def _settle_all() -> None:
    try:
        for launch in [*_unsettled]:
            launch._settle()
    except BaseException as error:  # Such as Ctrl-C, which is meant for the other launches too.
        for launch in [*_unsettled]:
            launch._stop_after(error)
        raise


os.register_at_fork(after_in_child=_unsettled.clear)
os.register_at_fork(after_in_child=_failed_unheard.clear)

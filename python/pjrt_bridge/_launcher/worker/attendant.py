"""The thread that ends a lasting worker's call when the caller says so, and keeps the worker.

It tries the gentlest way first. The call may end by itself, or stop where a step of training
begins. Then it gets an exception wherever it is. If it cannot take that because it waits in a
collective, the process groups are broken, which ends the wait.
"""

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from pjrt_bridge._frameworks import collectives
from pjrt_bridge._launcher.system import imports, threads
from pjrt_bridge._launcher.wire.calls import Cut
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.worker.failure import CallEnded

_SIGNAL = signal.SIGRTMIN + 5
_SECONDS_BETWEEN_LOOKS = 0.01
_SECONDS_BETWEEN_SIGNALS = 0.1  # One that comes just before a system call does not end that.
_SECONDS_FOR_STEP = 0.75
_SECONDS_IN_NATIVE_CODE = 0.4
_SECONDS_TO_COME_BACK = 0.8
# The pause before the groups are broken: a third rank may still be finishing the last collective
# that all took part in.
_SECONDS_FOR_THIRD_RANK = 0.05


class Seat:
    """One replica's place. Its thread enters and leaves each call, and is interrupted at most once
    in between.
    """

    def __init__(self, is_main: bool) -> None:
        self.thread = threading.current_thread()  # The replica's thread replaces this.
        self.call = 0  # The number of the call that it is in, or 0 between calls.
        self.last_call = 0
        self.cut: Cut | None = None  # The latest.
        self.interrupted_in = 0
        self.signalled_in = 0  # The last call that a SIGINT from outside interrupted.
        self.spares_imports_until = 0.0
        self._signalled_at = 0.0
        self._is_main = is_main
        self._lock = threading.Lock()  # So that no exception is sent after it has left.

    @property
    def kind(self) -> type[BaseException]:
        return KeyboardInterrupt if self.cut and self.cut.is_ctrl_c else CallEnded

    @property
    def is_in_cut_call(self) -> bool:
        return self.cut is not None and self.call == self.cut.number

    @property
    def is_due(self) -> bool:
        return self.is_in_cut_call and self.interrupted_in != self.call

    def leave(self, number: int) -> None:
        self.call, self.last_call = 0, number
        if self.cut and not self._is_main:
            with self._lock:
                threads.raise_in(self.thread, None)

    def raise_if_due(self) -> None:
        if self.is_due and threading.current_thread() is self.thread:
            self.interrupted_in = self.call
            raise self.kind

    def interrupt(self) -> None:
        """From another thread."""
        frame = sys._current_frames().get(self.thread.ident or 0)
        if time.monotonic() < self.spares_imports_until and _is_importing_library(frame):
            return
        if not self._is_main:
            with self._lock:
                if self.is_due and self.cut:
                    self.interrupted_in = self.cut.number
                    threads.raise_in(self.thread, self.kind)
        elif time.monotonic() > self._signalled_at + _SECONDS_BETWEEN_SIGNALS:
            self._signalled_at = time.monotonic()
            signal.pthread_kill(self.thread.ident or 0, _SIGNAL)


def _is_importing_library(frame: FrameType | None) -> bool:
    """A library whose import is cut short may never be importable in this process again."""
    path = imports.SearchPath(sys.path)
    codes = (each.f_code for each, _ in traceback.walk_stack(frame)) if frame else ()
    return any(c.co_name == "<module>" and path.is_installed(c.co_filename) for c in codes)


class Attendant:
    def __init__(self, channel: Channel, replica_count: int) -> None:
        """On the main thread."""
        self._channel = channel
        self.seats = [Seat(is_main=index == 0) for index in range(replica_count)]
        self._main = self.seats[0]
        signal.signal(_SIGNAL, lambda number, frame: self._main.raise_if_due())
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._on_ctrl_c)

    def _on_ctrl_c(self, number: int, frame: object) -> None:
        """A SIGINT that is sent to the whole job ends the call, and does nothing between calls."""
        if self._main.call and self._main.interrupted_in != self._main.call:
            self._main.interrupted_in = self._main.signalled_in = self._main.call
            raise KeyboardInterrupt

    def start(self) -> None:
        threads.start_unlisted(self._attend)

    def _attend(self) -> None:
        while isinstance(cut := self._channel.receive()[0], Cut):
            with contextlib.ExitStack() as undo:
                self._end_call(cut, undo)

    def _end_call(self, cut: Cut, undo: contextlib.ExitStack) -> None:
        began, seconds = time.monotonic(), cut.seconds
        last_chance = began + cut.limit - _SECONDS_TO_COME_BACK
        for seat in self.seats:
            seat.cut, seat.spares_imports_until = cut, last_chance
        if remove_hook := collectives.before_next_step(self._main.raise_if_due):
            undo.callback(remove_hook)
            seconds = max(seconds, _SECONDS_FOR_STEP)
        undo.enter_context(self._noticing_loss())
        awake_at, is_released = began + seconds, False
        # A replica that was not in this call stays busy until the next, `calls.take_stock`.
        while busy := [seat for seat in self.seats if seat.last_call < cut.number]:
            now = time.monotonic()
            if now >= began + seconds:
                for seat in filter(lambda seat: seat.is_due, busy):
                    seat.interrupt()
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            if is_released or not self._main.is_in_cut_call:
                continue
            is_waiting = threads.is_asleep(os.getpid()) or collectives.is_unfinished()
            # Once it has the exception, it may be saving a checkpoint together with its peers.
            if not (is_waiting and (self._main.is_due or now > last_chance)):
                awake_at = max(awake_at, now)
            is_stuck = now > awake_at + _SECONDS_IN_NATIVE_CODE
            if is_stuck or collectives.is_ahead_of(cut.counts):
                time.sleep(_SECONDS_FOR_THIRD_RANK)
                collectives.release()
                is_released = True

    @contextlib.contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        """Python drops an exception that is raised in a finaliser, so that one is raised again."""
        report = sys.unraisablehook

        def notice(raised: Any) -> None:
            seats = [seat for seat in self.seats if seat.thread is threading.current_thread()]
            if seats and raised.exc_type is seats[0].kind:
                seats[0].interrupted_in = 0
            else:
                report(raised)

        sys.unraisablehook = notice
        try:
            yield
        finally:
            if sys.unraisablehook is notice:
                sys.unraisablehook = report

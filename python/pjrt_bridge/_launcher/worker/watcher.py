"""The thread that publishes what a worker waits for, so that its caller can explain a stall.

It runs only while the worker has a process group, or is in a long exchange. It looks twice a second
at numbers that cost microseconds, and reads the whole record of collectives only when those have
stood still.
"""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from pjrt_bridge import native
from pjrt_bridge._frameworks import collectives
from pjrt_bridge._launcher.system import threads
from pjrt_bridge._launcher.wire import listing

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_OF_LONG_WAIT = 2.0
# A rank with no collective under way is at work, and reading the record would hold it up. So that
# is read only after this long.
_SECONDS_OF_LONG_ABSENCE = 10.0
# When gloo aborts the process over a mismatch, the abort is put off for this long, so that every
# rank can publish its wait and the caller can compare them.
_SECONDS_BEFORE_ABORT = 4.0


class Watcher:
    def __init__(self, stall_timeout: float | None, on_wait: Callable[[], None]) -> None:
        self.call: Callable[[], int] = lambda: 1  # A lasting worker's present one, or 0 if none.
        self._last_call = 1
        self.is_resting = False  # Whether it has stopped between calls, and wants `start` again.
        self._on_wait = on_wait
        half = (stall_timeout or float("inf")) / 2
        self._pause = max(min(_SECONDS_BETWEEN_LOOKS, half / 2), 0.02)
        self._long_wait = min(_SECONDS_OF_LONG_WAIT, half)
        self._long_absence = min(_SECONDS_OF_LONG_ABSENCE, half)
        self._pid = os.getpid()
        self._entry: listing.Entry | None = None
        self._running = threading.Lock()  # Held by the thread.
        self._bell = threading.Lock()  # Released to end it.
        self._is_wanted = self._is_ending = False
        self._beat = 0
        self._ages: dict[object, float] = {}  # For how long each thing has stayed as it is.
        self._read_at: dict[str, tuple[int, int]] = {}  # The status when the record was read.
        self._record: list[collectives.Collective] = []
        native._on_long_wait.append(self.start)
        collectives.when_group_is_made.append(self._start_for_group)

    def _start_for_group(self) -> None:
        if os.getpid() == self._pid:
            native._delay_abort(collectives.ABORTING_WORD, _SECONDS_BEFORE_ABORT)
        self.start()

    def start(self) -> None:
        self._is_wanted, self.is_resting = True, False
        if os.getpid() != self._pid or self._is_ending or not self._running.acquire(blocking=False):
            return
        try:
            if not self._entry:
                self._entry = listing.Entry(listing.PROGRESS)
                self._bell.acquire()
                atexit.register(self._end)
            threads.start_unlisted(self._watch)
        except BaseException as error:
            self._running.release()
            if not isinstance(error, (OSError, RuntimeError)):  # The job can do without it.
                raise

    def _end(self) -> None:
        """A thread that is in a library's C++ when Python is finalised could abort the process."""
        self._is_ending = True
        if os.getpid() == self._pid:
            self._bell.release()
            self._running.acquire(timeout=1)

    def _watch(self) -> None:
        try:
            looked_at, was_waiting = time.monotonic(), False
            while not self._bell.acquire(timeout=self._pause):
                self._is_wanted = False
                # A longer gap means that the job was stopped, and that is no wait.
                seconds = min((now := time.monotonic()) - looked_at, 4 * self._pause)
                looked_at, is_waiting = now, self._look(seconds)
                if is_waiting and not was_waiting:
                    self._on_wait()
                was_waiting = is_waiting
                if not is_waiting and self._may_stop():
                    break
        except Exception as error:
            self._is_ending = True
            print(
                f"pjrt-bridge: this rank's stalls cannot be explained: {error!r}", file=sys.stderr
            )
        finally:
            self._running.release()
        if self._is_wanted:  # `start` was called after the last look, and found this thread alive.
            self.start()

    def _may_stop(self) -> bool:
        if not collectives.has_group():
            return not native._exchange_waits()
        self.is_resting = True  # First, so that a call which begins just now sees it.
        self.is_resting = not self.call()
        return self.is_resting

    def _look(self, seconds: float) -> bool:
        """Publishes the worker's progress. Returns whether the worker is in a long wait."""
        status, exchanges = collectives.status(), native._exchange_waits()
        things = [*status.items(), *(each[:3] for each in exchanges)]
        self._ages = {thing: self._ages.get(thing, -seconds) + seconds for thing in things}
        if (call := self.call()) != self._last_call or not call:
            self._last_call, self._ages = call, {}
        waits = [*self._in_exchanges(exchanges)]
        if any(self._is_worth_reading(each, bool(waits)) for each in status.items()):
            self._read_at, self._record = status, collectives.recorded()
        own_rank, members = collectives.memberships()
        record = [
            each
            for each in self._record
            if each.group in members
            and status.get(each.stream, 0) == self._read_at.get(each.stream)
        ]
        waits += self._in_collectives(record, members)
        self._beat += 1
        counts = {_scope(each): each.number for each in record}
        assert self._entry
        self._entry.publish(**vars(listing.Progress(self._beat, own_rank, counts, waits)))
        return bool(waits)

    def _is_worth_reading(self, item: tuple[str, tuple[int, int]], is_waiting: bool) -> bool:
        stream, (begun, ended) = item
        limit = self._long_wait if is_waiting or begun > ended else self._long_absence
        return self._read_at.get(stream) != item[1] and self._ages.get(item, 0) >= limit

    def _in_exchanges(
        self, exchanges: list[tuple[int, str, int, float, list[int] | None]]
    ) -> Iterator[listing.Wait]:
        for rank, name, number, _, absent in exchanges:
            # Our own age, and not the exchange's: a retry of the same round must not reset it.
            age = self._ages.get((rank, name, number), 0) + self._pause
            if age >= self._long_wait:
                frames = sys._current_frames().values()
                frame = next(filter(threads.is_in_exchange, frames), _main_frame())
                title = f"exchange {number}" if number else "the ranks' first meeting"
                line = threads.users_line(frame)
                yield listing.Wait(rank, name, number, title, name, "", None, absent, age, line)

    def _in_collectives(
        self, record: list[collectives.Collective], members: dict[str, list[int]]
    ) -> Iterator[listing.Wait]:
        oldest = {each.stream: each for each in reversed(record) if not each.is_finished}
        for stream, each in oldest.items():
            age = self._ages.get((stream, self._read_at[stream]), 0)
            # A rank may begin a collective and work on, to wait for it later. With gloo its stack
            # tells which it does. With NCCL both look the same, so it counts as waiting.
            is_blocked = each.backend != "gloo" or native._is_aborting() or self._is_blocked()
            if age >= self._long_wait and is_blocked:
                group = "the default group" if each.group == "0" else f"group {each.group}"
                yield listing.Wait(
                    -1,  # The caller knows a process's rank.
                    _scope(each),
                    each.number,
                    f"collective {each.number} of {group}",
                    each.operation,
                    each.values,
                    members[each.group],
                    None,
                    age,
                    threads.users_line(_main_frame()),
                    native._is_aborting(),
                )

    def _is_blocked(self) -> bool:
        frames = sys._current_frames()
        main = frames.pop(threading.main_thread().ident or 0, None)
        if main and threads.is_asleep(self._pid) and collectives.may_be_waiting(main):
            return True
        modules = (str(frame.f_globals.get("__name__")) for frame in frames.values())
        return any(".distributed." in module for module in modules)


def _scope(collective: collectives.Collective) -> str:
    return f"{collective.backend} {collective.group}"


def _main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)

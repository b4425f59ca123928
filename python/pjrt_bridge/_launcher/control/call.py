"""One call to lasting workers: sending it, hearing the answers, and cutting it short."""

import contextvars
import enum
import math
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from pjrt_bridge import native
from pjrt_bridge._frameworks import collectives
from pjrt_bridge._launcher.control.call_output import CallOutput
from pjrt_bridge._launcher.control.line import SECONDS_BETWEEN_LOOKS, Line
from pjrt_bridge._launcher.control.workers import Workers
from pjrt_bridge._launcher.wire import calls, pickling
from pjrt_bridge._launcher.wire.parcel import Parcel

# However short the grace period, an attendant needs this long to try all its means.
_LEAST_SECONDS_TO_COME_BACK = 2.5
# How long the peers of a rank that has raised may go on, in case they are about to finish.
_SECONDS_TO_FINISH = 0.25
# The same if it has only lost a peer, which may still be on its way out with the real error.
_SECONDS_FOR_CAUSE = 1.0


class Cause(enum.Enum):
    """Why the caller ends a call."""

    CTRL_C = "Ctrl-C"
    TIMEOUT = "its timeout"
    STALL = "its stall_timeout"
    CANCELLED = "any other reason"

    @classmethod
    def of(cls, error: BaseException | None) -> "Cause":
        return cls.CTRL_C if isinstance(error, KeyboardInterrupt) else cls.CANCELLED


class Call:
    """Made on the thread that asks for it. The rest says how it has gone."""

    number = 0  # Until it is sent.
    cause: Cause | None = None  # Any thread may set it.
    stacks: dict[int, str] | None = None  # By rank, where each was at the timeout.
    has_parcels = False  # Among its results.
    are_groups_broken = False
    lost: Sequence[int] = ()  # The ranks that did not come back.

    def __init__(
        self,
        parcel: Parcel | tuple[bytes],
        ranks: Sequence[int],
        timeout: float | None = None,
        surroundings: calls.Surroundings | None = None,
    ) -> None:
        self.parcel = parcel
        self.ranks = ranks
        self.timeout = timeout
        self.surroundings = surroundings
        self.streams = sys.stdout, sys.stderr, contextvars.copy_context()
        self.results: dict[int, Parcel | tuple[Any]] = {}
        self.failures: dict[int, calls.Failed] = {}  # In the order that they came.

    def unpack_results(self) -> list[Any]:
        """In the order of the ranks."""
        if not self.has_parcels:
            return [self.results[rank][0] for rank in self.ranks]  # type: ignore[index]
        parcels = {rank: each for rank, each in self.results.items() if isinstance(each, Parcel)}
        unpacked = iter(pickling.Results(parcels).unpack())
        results = map(self.results.__getitem__, self.ranks)
        return [each[0] if isinstance(each, tuple) else next(unpacked) for each in results]

    def discard(self) -> None:
        for each in (self.parcel, *self.results.values()):
            if isinstance(each, Parcel):
                each.close()


class Caller:
    """Makes one call at a time. An exception may end `attempt` between any two of its lines, so
    `recover` relies on nothing that it has or has not done.
    """

    def __init__(
        self, line: Line, workers: Workers, output: CallOutput, has_ended: Callable[[], bool]
    ) -> None:
        self._line = line
        self._workers = workers
        self._stalls = workers.supervisor.stalls
        self._output = output
        self._has_ended = has_ended
        self._last_number = 0
        self._surroundings: calls.Surroundings | None = None
        self._informed: set[int] = set()  # The ranks that have those.
        self._noted: set[int] = set()  # The ranks that exchanges have been told not to wait for.

    def attempt(self, call: Call) -> bool:
        """Returns whether all its ranks have returned. Otherwise `recover` must follow."""
        deadline = math.inf if call.timeout is None else time.monotonic() + call.timeout
        if self._noted:
            self._restart_exchanges()
        self._output.begin_call(*call.streams)
        self._send(call)
        while len(call.results) < len(call.ranks):
            if not self._hear(call):
                if self._workers.supervisor.is_debugging:
                    deadline += SECONDS_BETWEEN_LOOKS
                if self._stalls.expired_in == call.number:
                    call.cause = call.cause or Cause.STALL
                if call.cause or self._has_ended():
                    return False
                self._note_absent(call)
            if call.failures:
                return False
            if time.monotonic() > deadline and len(call.results) < len(call.ranks):
                call.cause = call.cause or Cause.TIMEOUT
                return False
        self._output.end_call(lambda: bool(call.cause) or time.monotonic() > deadline)
        return True

    def recover(self, call: Call, grace_period: float) -> None:
        """Returns once every replica is ready for the next call, or some are `call.lost`."""
        limit = max(grace_period, _LEAST_SECONDS_TO_COME_BACK)
        if call.number and not self._has_ended():
            self._cut(call, limit)
            give_up_at = time.monotonic() + limit
            if counts := self._ask_processes(call, give_up_at, calls.take_stock):
                call.are_groups_broken = collectives.are_out_of_step(counts)
                self._restart_exchanges()
                self._ask_processes(call, give_up_at + limit, calls.settle, call.are_groups_broken)
        self._informed.clear()
        give_up_at = time.monotonic() + _SECONDS_FOR_CAUSE
        self._output.end_call(lambda: time.monotonic() > give_up_at)

    def _send(self, call: Call) -> None:
        call.number = self._stalls.call = self._last_number = self._last_number + 1
        news = call.surroundings
        if news is not self._surroundings:
            self._surroundings, self._informed = news, set()
        elif len(self._informed) == len(self._line.replicas):
            news = None
        parcel, replicas = call.parcel, self._line.replicas
        if isinstance(parcel, tuple):
            for rank in call.ranks:
                replicas[rank].send((call.number, parcel, news))
        else:
            for rank in call.ranks:
                replicas[rank].send((call.number, parcel.pickled, news), parcel.descriptors)
            parcel.close()
        if news:
            self._informed.update(call.ranks)

    def _hear(self, call: Call, earlier: Call | None = None) -> bool:
        """Takes one answer, if that comes soon."""
        try:
            message: Any
            message, descriptors = self._line.answers.receive()
        except BlockingIOError:
            return False
        number, rank, answer = message
        if number != call.number:
            if not (earlier and number == earlier.number):
                Parcel(None, descriptors).close()
                return True
            call = earlier
        if type(answer) is tuple:
            call.results[rank] = answer
        elif type(answer) is calls.Failed:
            call.failures[rank] = answer
        else:
            call.results[rank], call.has_parcels = Parcel(answer, descriptors), True
        return True

    def _note_absent(self, call: Call) -> None:
        """So that an exchange fails, which waits for a rank that has returned or was not called."""
        absent = (self._line.replicas.keys() - call.ranks) | call.results.keys()
        for rank in absent - self._noted:
            self._noted.add(rank)
            native._note_returned(self._workers.directory, rank)

    def _restart_exchanges(self) -> None:
        native._restart_exchanges(self._workers.directory, len(self._line.replicas))
        self._noted.clear()

    def _cut(self, call: Call, limit: float) -> None:
        if call.cause is Cause.TIMEOUT:
            late = {*call.ranks} - call.results.keys() - call.failures.keys()
            call.stacks = self._workers.stacks_by_rank(late)
        cut = calls.Cut(call.number, call.cause is Cause.CTRL_C, 0, limit, collectives.Counts())
        if first := next(iter(call.failures.values()), None):
            cut.counts, cut.is_ctrl_c = first.counts, cut.is_ctrl_c or first.raised.is_interrupt
            cut.seconds = _SECONDS_FOR_CAUSE if first.raised.lost_peer else _SECONDS_TO_FINISH
        for attendant in self._line.attendants:
            attendant.send(cut)

    def _ask_processes(
        self, earlier: Call, give_up_at: float, fn: Callable[..., Any], *args: object
    ) -> list[Any] | None:
        """Every replica calls `fn` once it has left `earlier`. Returns each process's first's."""
        call = Call(calls.plain_call(fn, args), sorted(self._line.replicas))
        self._send(call)
        # By then an exchange holds only replicas on threads, which no signal can reach.
        note_at = time.monotonic() + 2 * _SECONDS_TO_FINISH
        while len(call.results) < len(call.ranks):
            if not self._hear(call, earlier) and time.monotonic() > note_at:
                self._note_absent(call)
            if self._has_ended():
                return None
            # Workers that have been told to end take the time that their signal allows.
            if call.failures or (self._line.is_open and time.monotonic() > give_up_at):
                earlier.lost = sorted({*call.ranks} - call.results.keys())
                return None
        results = call.unpack_results()
        return [results[worker.ordinals[0]] for worker in self._workers.supervisor.workers]

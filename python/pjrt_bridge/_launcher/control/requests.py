"""What other threads, and the caller's signals, ask of the thread that supervises a launch."""

import contextlib
import enum
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from pjrt_bridge._launcher.control.signal_relay import relaying_signals
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.messages import SendSignal

_POLL_SECONDS = 0.05


class Stop(enum.Enum):
    """How a stop begins. Workers that remain after a grace period get the next."""

    INTERRUPT = "SIGINT, as Ctrl-C gives"
    TERMINATE = "SIGTERM"
    KILL = "SIGKILL"

    @classmethod
    def after(cls, error: BaseException | None) -> "Stop":
        """How to stop a launch whose caller has raised `error`."""
        return cls.INTERRUPT if isinstance(error, KeyboardInterrupt) else cls.TERMINATE


class Requests:
    """Any thread may ask, at any time. The rest is for the supervising thread."""

    def __init__(self) -> None:
        self.stops: set[Stop] = set()
        self.sigterm = False
        self.signals: list[SendSignal] = []
        self._lock = threading.RLock()  # Guards `_bell`, which may be closed at any moment.
        self._bell: Channel | None = None
        self._heard: Channel | None = None

    def ask_to_stop(self, manner: Stop) -> None:
        self.stops.add(manner)
        self.ring()

    def ask_to_signal(self, number: int, local_rank: int) -> None:
        self.signals.append(SendSignal(number, [local_rank]))
        self.ring()

    def ring(self) -> None:
        """Wakes the supervising thread."""
        with self._lock:
            if self._bell:
                self._bell.ring()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Meanwhile SIGTERM does not end the caller. It does so at the end of the block."""
        self._heard, bell = Channel.pair()
        with contextlib.closing(self._heard), contextlib.closing(bell), relaying_signals(bell):
            self._bell = bell
            try:
                yield
            finally:
                with self._lock:
                    self._bell = None

    def fileno(self) -> int:
        assert self._heard
        return self._heard.fileno()

    def want_an_end(self) -> bool:
        """Whether a stop or SIGTERM has come. Also brings the attributes up to date."""
        while self._heard and self._heard.wait(0):
            self.sigterm |= self._heard.receive()[0] == signal.SIGTERM
        return bool(self.stops) or self.sigterm


class CalledOffError(Exception):
    """The launch was asked to end before it had any workers."""


@dataclass
class StartDeadline:
    """How long to wait for anything that comes before the workers."""

    deadline: float
    requests: Requests

    def slices(self) -> Iterator[float]:
        """Short waits, until the deadline. Raises CalledOffError if an end is wanted."""
        while (left := self.deadline - time.monotonic()) > 0:
            if self.requests.want_an_end():
                raise CalledOffError
            yield min(left, _POLL_SECONDS)

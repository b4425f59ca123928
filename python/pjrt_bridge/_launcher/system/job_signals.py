"""The signals that a scheduler sends to every process of a job.

They are meant for the caller and the workers, so the template and the keeper never act on them.
"""

import contextlib
import math
import signal
import time
from collections.abc import Iterator

from pjrt_bridge._launcher.system import signal_state, stacks

PASSED_ON = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_ALL = (signal.SIGHUP, signal.SIGINT, *PASSED_ON)

# How long after the caller's report of a signal the keeper's own copy counts as the same one.
_SECONDS_AFTER = 0.25


def ignore() -> None:
    signal_state.ignore_only(signal_state.IGNORED_BY_PYTHON | {*_ALL, stacks.INSIST})
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


@contextlib.contextmanager
def held() -> Iterator[None]:
    """For forking a worker, so that it ignores none before it has called `restore`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])


def restore(callers: signal_state.SignalState) -> None:
    """Ctrl-C stays blocked, until the worker is ready to take it."""
    signal_state.ignore_only(callers.ignored | signal_state.IGNORED_BY_PYTHON | {stacks.INSIST})
    signal_state.block_only(callers.blocked | {signal.SIGINT})


class Witness:
    """Tells a signal sent to the whole job from one sent to the caller: the keeper gets it too.

    Passing on the first kind would run a worker's handler twice, and so begin a checkpoint inside
    a checkpoint on some ranks.
    """

    def __init__(self) -> None:
        self._seen_at: dict[int, float] = {}

    def watch(self) -> None:
        for number in (signal.SIGINT, *PASSED_ON):
            signal.signal(number, self._note)

    def _note(self, number: int, frame: object) -> None:
        self._seen_at[number] = time.monotonic()

    def forget(self, number: int) -> None:
        self._seen_at.pop(number, None)

    def saw(self, number: int, seconds_before: float) -> bool:
        """Waits briefly, since a scheduler signals one process after another."""
        reported_at = time.monotonic()
        while self._seen_at.pop(number, -math.inf) < reported_at - seconds_before:
            if time.monotonic() > reported_at + _SECONDS_AFTER:
                return False
            time.sleep(0.005)
        return True

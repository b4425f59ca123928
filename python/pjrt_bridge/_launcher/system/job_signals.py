"""The signals that a scheduler sends to every process of a job.

They are meant for the caller and the workers, so they kill neither the template nor the keeper. The
keeper only notes them, and a template that is kept warm retires at SIGTERM.
"""

import contextlib
import signal
from collections.abc import Iterator

from pjrt_bridge._launcher.system import signal_state, stacks

PASSED_ON = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_ALL = (signal.SIGHUP, signal.SIGINT, *PASSED_ON)


def ignore() -> None:
    signal_state.ignore_only(signal_state.IGNORED_BY_PYTHON | {*_ALL, stacks.INSIST})
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


@contextlib.contextmanager
def held() -> Iterator[None]:
    """A new worker ignores these signals until it calls `restore`. Fork it in this block, and one
    that comes before then waits, and is not lost.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])


def restore(callers: signal_state.SignalState) -> None:
    """Ctrl-C stays blocked, until the worker is ready to take it."""
    signal_state.ignore_only(callers.ignored | signal_state.IGNORED_BY_PYTHON | {stacks.INSIST})
    signal_state.block_only(callers.blocked | {signal.SIGINT})

"""The signals that a process ignores and blocks, which its children inherit."""

import signal
from typing import NamedTuple

# Python ignores these for itself, whatever it was given.
IGNORED_BY_PYTHON = frozenset({signal.SIGPIPE, signal.SIGXFSZ})


class SignalState(NamedTuple):
    ignored: frozenset[int]
    blocked: frozenset[int]


def _ignored() -> frozenset[int]:
    numbers = range(1, signal.NSIG)
    return frozenset(n for n in numbers if signal.getsignal(n) is signal.SIG_IGN)


def of_this_thread() -> SignalState:
    return SignalState(_ignored(), frozenset(signal.pthread_sigmask(signal.SIG_BLOCK, [])))


def ignore_only(numbers: frozenset[int]) -> None:
    before = _ignored()
    for number in before ^ numbers:
        signal.signal(number, signal.SIG_IGN if number in numbers else signal.SIG_DFL)
    if signal.SIGINT not in numbers:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def block_only(numbers: frozenset[int]) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, numbers)

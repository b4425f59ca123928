"""Recording an import's output and use of random numbers, and how it sets up warnings and logging.

All of it depends on what the job has set up first, so each worker does it again at the right time.
"""

import contextlib
import logging
import os
import random
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from pjrt_bridge._launcher.system import cpython, memory_files
from pjrt_bridge._launcher.wire.steps import LoggerState, Step

_LONGEST_OUTPUT = 1 << 16
_WORDS, _NUMPYS_FIRST = 624, 623  # The Mersenne Twister's block, and where NumPy begins in it.
# The warning filters during an import: those that earlier imports added, before and after one that
# shows every warning.
_SHOW_ALL = ("always", None, Warning, None, 0)
_filters: list[Any] = [_SHOW_ALL]


@contextlib.contextmanager
def recorded_in(step: Step) -> Iterator[None]:
    with _output(step), _warnings(step), _logging(step):
        before = _positions()
        yield
        python, numpy = (
            (now - then) % _WORDS for now, then in zip(_positions(), before, strict=True)
        )
        step.drawn = python, numpy


def _positions() -> tuple[int, int]:
    """Of the global generators of `random` and NumPy, within their blocks of words."""
    numpy = sys.modules.get("numpy.random")
    return random.getstate()[1][-1], numpy.get_state()[2] if numpy else _NUMPYS_FIRST


@contextlib.contextmanager
def _output(step: Step) -> Iterator[None]:
    for number in (1, 2):
        with open(memory_files.create(), "wb") as file:
            os.dup2(file.fileno(), number)
    yield
    cpython.flush_streams()
    step.printed = {n: text for n in (1, 2) if (text := os.pread(n, _LONGEST_OUTPUT, 0))}
    silence(1, 2)


def silence(*descriptors: int) -> None:
    with open(os.devnull, "r+b") as nothing:
        for descriptor in descriptors:
            os.dup2(nothing.fileno(), descriptor)


@contextlib.contextmanager
def _warnings(step: Step) -> Iterator[None]:
    """Records an import's warnings and filters. `warnings.filters` is changed in place and never
    replaced, since an interpreter that is exiting goes on using the last list that it saw.
    """
    own, show = [*warnings.filters], warnings.showwarning
    warnings.resetwarnings()
    warnings.filters[:] = _filters  # type: ignore[index]
    warnings.showwarning = lambda *details: step.said.append(warnings.WarningMessage(*details))
    yield
    now = [*dict.fromkeys([*warnings.filters, _SHOW_ALL])]
    warnings.simplefilter("ignore")
    warnings.warn("This has the interpreter see the list again.", stacklevel=1)
    warnings.resetwarnings()
    warnings.filters[:], warnings.showwarning = own, show  # type: ignore[index]
    middle = now.index(_SHOW_ALL)
    earlier = _filters[: _filters.index(_SHOW_ALL)]
    # Adding one that is already there moves it to the front.
    count = next(
        n
        for n in range(middle + 1)
        if n == middle or now[n:middle] == [f for f in earlier if f not in now[:n]]
    )
    step.filters = [(each, False) for each in reversed(now[:count])]
    step.filters += [(each, True) for each in now[middle:] if each not in _filters]
    _filters[:] = now


def _loggers() -> dict[logging.Logger, LoggerState]:
    every = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        each: LoggerState(each.level, each.propagate, tuple(each.handlers))
        for each in every
        if isinstance(each, logging.Logger)
    }


@contextlib.contextmanager
def _logging(step: Step) -> Iterator[None]:
    before, kind = _loggers(), logging.Logger
    is_enabled, handle = kind.isEnabledFor, kind.handle

    def wants_record(logger: logging.Logger, level: int) -> bool:
        return sys._getframe(1).f_globals is vars(logging) or is_enabled(logger, level)

    def keep(logger: Any, record: logging.LogRecord) -> None:
        while logger.parent and not logger.level and not logger.handlers:
            logger = logger.parent
        (step.said if logger.parent else step.logged_early).append(record)

    kind.isEnabledFor, kind.handle = wants_record, keep  # type: ignore[assignment, method-assign]
    yield
    kind.isEnabledFor, kind.handle = is_enabled, handle  # type: ignore[method-assign]
    step.loggers = [
        (logger, before.get(logger, LoggerState()), state)
        for logger, state in _loggers().items()
        if before.get(logger) != state
    ]

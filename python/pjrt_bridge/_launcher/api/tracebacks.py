"""Keeping our frames out of the tracebacks that users read."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from pjrt_bridge._errors import Error

P = ParamSpec("P")
T = TypeVar("T")


def without_our_frames(function: Callable[P, T]) -> Callable[P, T]:
    """For what users call. Our own errors say all in their text, and Ctrl-C needs no place."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        __tracebackhide__ = True  # For pytest and IPython.
        try:
            return function(*args, **kwargs)
        except (Error, KeyboardInterrupt) as error:
            if isinstance(error.__context__, KeyboardInterrupt):  # This is a second Ctrl-C.
                error.__context__.with_traceback(None)
            raise error.with_traceback(None)  # noqa: B904

    return call

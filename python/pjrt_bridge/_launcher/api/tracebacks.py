"""Keeping our frames out of the tracebacks that users read."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from pjrt_bridge._errors import Error
from pjrt_bridge._launcher.system import imports

P = ParamSpec("P")
T = TypeVar("T")


def without_our_frames(function: Callable[P, T]) -> Callable[P, T]:
    """For what users call. Our frames add nothing to one of our errors, or to Ctrl-C."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        __tracebackhide__ = True  # For pytest and IPython.
        try:
            return function(*args, **kwargs)
        except (Error, KeyboardInterrupt) as error:
            if isinstance(error.__context__, KeyboardInterrupt):  # This is a second Ctrl-C.
                _trimmed(error.__context__)
            raise _trimmed(error)  # noqa: B904

    return call


def _trimmed(error: BaseException) -> BaseException:
    """The user's own function may lie below ours, as in a join."""
    frames = error.__traceback__
    while frames and _acts_for_us(str(frames.tb_frame.f_globals.get("__name__"))):
        frames = frames.tb_next
    return error.with_traceback(frames)


def _acts_for_us(module: str) -> bool:
    return imports.package_of(module) == imports.OURS or imports.is_standard(module)

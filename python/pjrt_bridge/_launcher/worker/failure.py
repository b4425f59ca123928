"""An exception that nothing in the worker caught."""

import contextlib
import signal
import sys
import traceback
import types

from pjrt_bridge import _frameworks
from pjrt_bridge._exchanges.calls import means_lost_peer
from pjrt_bridge._launcher.wire import pickling
from pjrt_bridge._launcher.wire.main_module import MissingGuardError
from pjrt_bridge._launcher.wire.messages import Raised

_LONGEST_SUMMARY = 1000


class CallEnded(BaseException):
    """In a lasting worker: the call has failed on another rank, or has timed out."""


def exit_code(error: BaseException) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return int(error.code or 0) & 0xFF
    return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1


def keep(error: BaseException) -> None:
    """As Python does, so that the failed frames' variables last until after the exit handlers."""
    if not isinstance(error, SystemExit):
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__


def show(error: BaseException) -> None:
    """Prints it as Python would."""
    with contextlib.suppress(BaseException):
        if not isinstance(error, SystemExit):
            frames = _users_frames(error)
            sys.excepthook(type(error), error.with_traceback(frames), frames)
        elif not isinstance(error.code, int | None):
            print(error.code, file=sys.stderr)


def describe(error: BaseException, local_rank: int, ordinal: int) -> Raised:
    text = traceback.TracebackException(type(error), error, _users_frames(error))
    summary = next(line for line in text.format_exception_only() if not line.startswith(" "))
    summary = summary[: _LONGEST_SUMMARY + 1].splitlines()[0]
    return Raised(
        local_rank,
        ordinal,
        summary[:_LONGEST_SUMMARY] + " ..." * (len(summary) > _LONGEST_SUMMARY),
        "".join(text.format()),
        _pickle(error),
        is_exit=isinstance(error, (SystemExit, KeyboardInterrupt, CallEnded)),
        is_interrupt=isinstance(error, KeyboardInterrupt),
        is_for_caller=isinstance(error, MissingGuardError) or _frameworks.is_verdict(error),
        lost_peer=means_lost_peer(error) or _frameworks.means_lost_peer(summary),
        lost_connection=isinstance(error, (ConnectionError, EOFError)),
    )


def _pickle(error: BaseException) -> bytes | None:
    """Unpickling calls an exception's class with its `args`, which fails or garbles it if
    `__init__` takes other arguments. Such an exception travels as `AsItIs`.
    """
    pickled = pickling.try_pickle(error)
    with contextlib.suppress(Exception):
        if pickled and str(pickling.unpack(pickled)) == str(error):
            return pickled
    return pickling.try_pickle(pickling.AsItIs(error)) or pickled


def _users_frames(error: BaseException) -> types.TracebackType | None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        ("pjrt_bridge._launcher.", "pjrt_bridge._notebook.", "runpy")
    ):
        frames = frames.tb_next
    return frames

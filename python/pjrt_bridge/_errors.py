"""The exceptions that the core's statuses and the launcher's failures become."""

import contextlib
import enum
import errno
from collections.abc import Iterator
from typing import Any


class StatusCode(enum.IntEnum):
    """Abseil's codes, which are also PJRT's."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class Error(RuntimeError):
    """`message` says what was asked and found; `hint`, which may be empty, says what to do."""

    __module__ = "pjrt_bridge"
    code = StatusCode.UNKNOWN

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}\n{self.hint}".rstrip()

    def _render_traceback_(self) -> list[str]:
        """What IPython shows. A worker's own traceback is in the text, so the cause is left out."""
        import traceback

        hidden = ("IPython.", "pjrt_bridge.", "concurrent.futures.")
        frames = traceback.StackSummary.extract(
            (frame, line)
            for frame, line in traceback.walk_tb(self.__traceback__)
            if not str(frame.f_globals.get("__name__")).startswith(hidden)
        )
        lines = ["Traceback (most recent call last):", *map(str.rstrip, frames.format())]
        return [*lines[: len(lines) * bool(frames)], f"{type(self).__name__}: {self}"]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.hint), vars(self)


class InvalidArgumentError(Error, ValueError):
    """A malformed or contradictory request or environment."""

    __module__ = "pjrt_bridge"
    code = StatusCode.INVALID_ARGUMENT


class NotFoundError(Error):
    """No such hardware, too few devices, or no plugin."""

    __module__ = "pjrt_bridge"
    code = StatusCode.NOT_FOUND


class FailedPreconditionError(Error):
    """A fork after init, a different second init, or an incompatible plugin."""

    __module__ = "pjrt_bridge"
    code = StatusCode.FAILED_PRECONDITION


class UnavailableError(Error):
    """A device that another process holds, or a port that is taken."""

    __module__ = "pjrt_bridge"
    code = StatusCode.UNAVAILABLE


class DeadlineExceededError(Error, TimeoutError):
    """A timeout passed."""

    __module__ = "pjrt_bridge"
    code = StatusCode.DEADLINE_EXCEEDED


class WorkerError(Error):
    """The failure that ended a launch. `__cause__` is the worker's exception, if it travelled."""

    __module__ = "pjrt_bridge"
    code = StatusCode.ABORTED

    rank: int
    pid: int
    exit_code: int | None = None
    signal: int | None = None
    traceback: str = ""


_CLASS_OF_CODE = {
    subclass.code: subclass for subclass in Error.__subclasses__() if subclass is not WorkerError
}


def make_error(code: int, message: str, hint: str = "") -> Error:
    """The exception for a status, of the subclass for its code if there is one."""
    status = StatusCode(code)
    error = _CLASS_OF_CODE.get(status, Error)(message, hint)
    error.code = status
    return error


_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EAGAIN, errno.EFBIG)


@contextlib.contextmanager
def system_errors(doing: str) -> Iterator[None]:
    """Turns the operating system's refusals into errors of ours, which say "Cannot `doing`"."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        is_shortage = error.errno in (*_SHORTAGES, errno.ETOOMANYREFS)
        raise make_error(
            StatusCode.RESOURCE_EXHAUSTED if is_shortage else StatusCode.UNAVAILABLE,
            f"Cannot {doing}: {error}",
            "Check the host's free memory, and raise the limits that `ulimit -a` shows."
            * is_shortage,
        ) from error

"""Ends a process group after an exception, without holding that exception back.

NCCL's teardown may wait for ranks that are waiting for this one. They are stopped only once the
launcher, whether ours or another, has learnt of the exception. So the teardown has its own thread.
"""

import atexit
import sys
import threading
from collections.abc import Callable
from datetime import timedelta

from pjrt_bridge._errors import DeadlineExceededError

# Enough for a teardown that does not block. The teardown makes peers fail too, and after such a
# failure the launcher waits at least a second for its cause, so this must be less.
_SECONDS_BEFORE_RAISING = 0.5
# A thread that returns from C++ while Python is being finalised aborts the process.
_SECONDS_AT_EXIT = 5

_last: threading.Thread | None = None


def begin(teardown: Callable[[], None]) -> None:
    """Returns when `teardown` has, or after a moment."""
    global _last
    if sys.is_finalizing():  # A block that was never left is being freed, and no thread can start.
        teardown()
        return
    _last = threading.Thread(target=teardown, name="process-group-teardown", daemon=True)
    _last.start()
    _last.join(_SECONDS_BEFORE_RAISING)
    if _last.is_alive():
        atexit.register(_last.join, _SECONDS_AT_EXIT)


def wait_for_last(timeout: timedelta) -> None:
    """For a program that has caught the exception, and wants a new group."""
    if _last is None:
        return
    _last.join(timeout.total_seconds())
    if _last.is_alive():
        raise DeadlineExceededError(
            f"The last process group, which an exception ended, is still closing after {timeout}.",
            "Have every rank leave process_group(), or let the exception end the job.",
        )

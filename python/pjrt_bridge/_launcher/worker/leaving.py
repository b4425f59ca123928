"""A worker's exit, which is Python's own. A worker that has failed is only less patient."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from typing import NoReturn

from pjrt_bridge._launcher.system import cpython, proc

# Breaks the main thread out of whatever it waits for.
_INTERRUPT = signal.SIGRTMIN + 4
_SECONDS_TO_UNWIND = 0.5
_SECONDS_TO_SETTLE = 1

_leaving = threading.Event()


class Interrupted(BaseException):
    """Raised in the main thread, when the worker has failed and must go on to its exit."""


def leave(code: int, patience: float | None = None) -> NoReturn:
    """Ends the process from its main thread, whose frames must hold nothing of the user's.

    Python waits for threads and for multiprocessing's children before it closes any file. With
    `patience`, that wait lasts at most so many seconds, so that SIGKILL does not come first.
    """
    _leaving.set()
    if patience is not None:
        _wait_for_others(patience)
    cpython.finalize_and_exit(code)


def _wait_for_others(seconds: float) -> None:
    give_up_at = time.monotonic() + seconds
    if threading.active_count() > 1:
        allow_interruption()
        # Time for the hooks that end idle pools of threads, however little patience there is.
        alarm = threading.Timer(max(seconds, 0.05), _interrupt)
        alarm.daemon = True
        # Since 3.13, Python prints an exception that ends its wait for threads.
        report = sys.unraisablehook
        sys.unraisablehook = lambda raised: (
            None if raised.exc_type is Interrupted else report(raised)
        )
        with contextlib.suppress(Interrupted):
            alarm.start()
            cpython.wait_for_threads()
            signal.signal(_INTERRUPT, signal.SIG_IGN)
        alarm.cancel()
    signal.signal(_INTERRUPT, signal.SIG_IGN)
    for child in multiprocessing.active_children():
        if not child.daemon:
            child.join(max(give_up_at - time.monotonic(), 0))
            child.terminate()


def let_threads_settle() -> None:
    """An exit handler. Waits until each other thread is asleep, or is clearly at some long work.

    Just after a collective, gloo's thread still has tensors to free, and needs the GIL for that.
    If finalisation began first, Python would end that thread, and C++ would abort the process.
    """
    first_ticks: dict[int, int] = {}
    give_up_at = time.monotonic() + _SECONDS_TO_SETTLE
    while time.monotonic() < give_up_at:
        # Reading these releases the GIL, so a thread that waits for it is seen as runnable.
        runnable = proc.runnable_threads()
        if all(ticks - first_ticks.setdefault(each, ticks) > 1 for each, ticks in runnable.items()):
            return
        time.sleep(0.001)


def allow_interruption() -> None:
    def interrupt(number: int, frame: object) -> None:
        signal.signal(_INTERRUPT, signal.SIG_IGN)
        raise Interrupted

    signal.signal(_INTERRUPT, interrupt)


def _interrupt() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)


def leave_from_thread(code: int) -> None:
    """Has the main thread leave, after `allow_interruption`. Only that thread can finalise Python.
    If it is stuck in native code, as in a collective that this thread has left, the process exits
    without being finalised.
    """
    if not _leaving.is_set():
        _interrupt()
    if not _leaving.wait(_SECONDS_TO_UNWIND):
        cpython.flush_streams()
        os._exit(code)

"""Another thread of this process."""

import _thread
import ctypes
import functools
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType

from pjrt_bridge._exchanges import calls as exchanges
from pjrt_bridge._launcher.system import imports, proc

_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}


def is_asleep(native_id: int) -> bool:
    return proc.status(f"self/task/{native_id}")[:1] == [b"S"]


def raise_in(thread: threading.Thread, kind: type[BaseException] | None) -> None:
    """Raises `kind` in the thread when that next runs Python. None takes back a pending one."""
    exception = None if kind is None else ctypes.py_object(kind)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), exception)


def start_unlisted(work: Callable[[], None]) -> None:
    """On a thread that `threading` does not know of, so that no program waits for it or counts it.
    It takes no signal.
    """

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)
        work()

    _thread.start_new_thread(run, ())


def users_line(frame: FrameType | None) -> str:
    """The stack's innermost line of the user's own code, or else its innermost that is not ours."""
    lines = [(each.f_code, line) for each, line in traceback.walk_stack(frame)] if frame else []
    lines = [each for each in lines if f"/{imports.OURS}/" not in each[0].co_filename] or lines
    own = (each for each in lines if _is_users(each[0].co_filename))
    code, line = next(own, lines[0] if lines else (None, 0))
    return f"{code.co_filename}:{line} in {code.co_name}" if code else "an unknown line"


@functools.lru_cache(4096)
def _is_users(file: str) -> bool:
    is_generated = file.startswith("<frozen") or (file == "<string>" and sys.argv[:1] != ["-c"])
    return not is_generated and not _search_path().is_installed(file)


@functools.cache
def _search_path() -> imports.SearchPath:
    return imports.SearchPath([*filter(lambda each: isinstance(each, str), sys.path)])


def is_in_exchange(frame: FrameType | None) -> bool:
    frames = traceback.walk_stack(frame) if frame else ()
    return any(each.f_globals.get("__name__") == exchanges.__name__ for each, _ in frames)

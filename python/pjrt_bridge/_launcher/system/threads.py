"""Another thread of this process."""

import ctypes
import threading

from pjrt_bridge._launcher.system import proc


def is_asleep(native_id: int) -> bool:
    return proc.status(f"self/task/{native_id}")[:1] == [b"S"]


def raise_in(thread: threading.Thread, kind: type[BaseException] | None) -> None:
    """It is raised when the thread next runs Python. None takes back one that is still to come."""
    exception = None if kind is None else ctypes.py_object(kind)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), exception)

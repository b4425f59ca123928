"""The C library, with whatever else the process has loaded globally."""

import ctypes
import os

libc = ctypes.CDLL(None)


def start_getenv_log() -> None:
    getattr(libc, "pjrt_bridge_start_getenv_log", tuple)()


def stop_getenv_log() -> set[str] | None:
    """The names that getenv() was given since the log began. None if they are not known."""
    if stop := getattr(libc, "pjrt_bridge_stop_getenv_log", None):
        stop.restype = ctypes.c_char_p
        if (log := stop()) is not None:
            return {*os.fsdecode(log).split("=")} - {""}
    return None

"""The C library, with whatever else the process has loaded globally."""

import ctypes
import functools
import os

libc = ctypes.CDLL(None)


@functools.cache
def is_malloc_glibcs() -> bool:
    """False with another C library, or where an allocator such as jemalloc has been preloaded."""
    try:
        functions = (libc.malloc, ctypes.CDLL("libc.so.6", os.RTLD_NOLOAD).malloc)
    except OSError:
        return False
    in_use, glibcs = (ctypes.cast(each, ctypes.c_void_p).value for each in functions)
    return in_use == glibcs and hasattr(libc, "gnu_get_libc_version")


def start_getenv_log() -> None:
    getattr(libc, "pjrt_bridge_start_getenv_log", tuple)()


def stop_getenv_log() -> set[str] | None:
    """The names that getenv() was given since the log began. None if they are not known."""
    if stop := getattr(libc, "pjrt_bridge_stop_getenv_log", None):
        stop.restype = ctypes.c_char_p
        if (log := stop()) is not None:
            return {*os.fsdecode(log).split("=")} - {""}
    return None

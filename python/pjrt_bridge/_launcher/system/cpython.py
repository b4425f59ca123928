"""The interpreter's private names. Those of multiprocessing are in `sharing` and `family`."""

import _imp
import atexit
import contextlib
import ctypes
import functools
import inspect
import logging
import multiprocessing.process
import os
import runpy
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from pjrt_bridge._launcher.system.libc import libc

# By each `weakref.finalize` that has yet to run, an object with its `func`.
finalizers: dict[Any, Any] = weakref.finalize._registry  # type: ignore[attr-defined]


def interpreter() -> list[str]:
    """The command for a Python like this one. As torchrun's, it keeps no output in a buffer."""
    return [sys.executable, *subprocess._args_from_interpreter_flags(), "-u"]  # type: ignore[attr-defined]


def python_command(module: str, sys_path: list[str]) -> list[str]:
    """Runs `module.main()` in an interpreter like this one."""
    code = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main()"
    return [*interpreter(), "-c", code, *sys_path]


def run_module_as_main(name: str) -> None:
    """As `python -m` does, in the present `__main__`. The name "__main__" runs a directory's or an
    archive's, as `python DIRECTORY` does.
    """
    runpy._run_module_as_main(name, name != "__main__")  # type: ignore[attr-defined]


def run_exit_handlers() -> None:
    atexit._run_exitfuncs()


def wait_for_threads() -> None:
    """Waits as Python does at its exit. The exit will not wait again, even if this is cut short."""
    module: Any = threading
    try:
        module._shutdown()
    finally:
        module._shutdown = lambda: None


def finalize_and_exit(code: int) -> NoReturn:
    """Without unwinding the caller's frames, which in a fork are the template's."""
    ctypes.pythonapi.Py_Exit(code)
    raise AssertionError("Py_Exit returned")


def note_start() -> None:
    """In a fork: renews the start time, key and directory that standard modules note on import."""
    state: Any = logging
    state._startTime = time.time_ns() if isinstance(state._startTime, int) else time.time()
    multiprocessing.current_process().authkey = os.urandom(32)
    with contextlib.suppress(OSError):
        multiprocessing.process.ORIGINAL_DIR = os.getcwd()  # type: ignore[attr-defined]


@contextlib.contextmanager
def no_finder_running() -> Iterator[None]:
    """Python holds this lock whenever it asks a finder for a module."""
    _imp.acquire_lock()
    try:
        yield
    finally:
        _imp.release_lock()


@functools.cache
def route_signal_handlers(through: Callable[..., object]) -> None:
    """From now on `signal.signal(number, handler)` is `through(original, number, handler)`.

    Python has no hook or audit event for this. The public function looks the private one up on each
    call, so code that has already imported the public one by name is covered too.
    """
    module: Any = sys.modules["_signal"]
    module.signal = functools.partial(through, module.signal)


def is_from_signal_handler(error: BaseException) -> bool:
    """Whether a signal handler written in Python raised it.

    Such a handler is known by its arguments, which include the frame that it interrupted.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        call = inspect.getargvalues(frame)
        rest = call.locals.get(call.varargs or "")
        values = [*map(call.locals.get, call.args), *(rest if type(rest) is tuple else ())]
        if frame.f_back and any(value is frame.f_back for value in values):
            return True
    return False


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    libc.fflush(None)

"""A worker's exit: what users rely on in Python's own, without its slow teardown of modules."""

import _io
import atexit
import contextlib
import gc
import io
import multiprocessing
import os
import sys
import threading
import traceback
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher.processes import libc
from pjrt_bridge._launcher.wire.main_module import WORKER_NAME

_SCRIPT_NAMES = ("__main__", WORKER_NAME)
_DEFINITIONS = (type, types.FunctionType, types.ModuleType)  # A finalizer may need these.

_leaving = threading.Lock()


def leave(code: int, wait_for_threads: bool = True) -> NoReturn:
    try:
        if wait_for_threads:
            threading._shutdown()  # type: ignore[attr-defined]
        else:  # Or multiprocessing's exit handler would wait for them.
            for child in multiprocessing.active_children():
                child.terminate()
        _leaving.acquire()  # If two replicas fail, the second waits here for the first to finish.
        run_exit_handlers()
        _drop_script_variables()
        _flush_files()
        flush_streams()
    finally:
        os._exit(code)


def _finalizers() -> list[tuple[Any, Any]]:
    return [*weakref.finalize._registry.items()]  # type: ignore[attr-defined]


def _skip_idle_finalizers() -> None:
    idle = {name for framework in _frameworks.ALL for name in framework.idle_finalizers}
    for finalizer, entry in _finalizers():
        if getattr(entry.func, "__module__", "") in idle:
            finalizer.atexit = False


def run_exit_handlers() -> None:
    _skip_idle_finalizers()
    atexit._run_exitfuncs()


def withhold_finalizers() -> list[Callable[[], object]]:
    """Takes the finalizers so far out of every exit, and returns them for this process to call.

    Otherwise the first worker to end would remove a temporary directory that a preload made.
    """
    _skip_idle_finalizers()
    withheld = [finalizer for finalizer, entry in _finalizers() if entry.atexit]
    for finalizer in withheld:
        finalizer.atexit = False
    return withheld


def _drop_script_variables() -> None:
    """Lets their finalizers run, as a temporary file's must, unless a thread still needs them."""
    for thread, top in sys._current_frames().items():
        frames = traceback.walk_stack(top) if thread != threading.get_ident() else ()
        if any(frame.f_globals.get("__name__") in _SCRIPT_NAMES for frame, _ in frames):
            return
    script = vars(sys.modules["__main__"])
    # Imported as multiprocessing does it, the script's functions have a namespace of their own.
    functions = [value for value in script.values() if type(value) is types.FunctionType]
    own = {id(f.__globals__): f.__globals__ for f in functions if f.__module__ in _SCRIPT_NAMES}
    for namespace in (script, *own.values()):
        if namespace.get("__name__") not in _SCRIPT_NAMES:
            continue  # A decorator's.
        for name in reversed([*namespace]):
            if not name.startswith("__") and not issubclass(
                type(namespace.get(name)), _DEFINITIONS
            ):
                namespace.pop(name, None)


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    libc.fflush(None)


def _subclasses(base: type[object]) -> Iterator[type]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _flush_files() -> None:
    """Saves what the files that were left open still hold, outer layers first."""
    text: list[io.IOBase] = []
    codecs: list[io.IOBase] = []
    buffered: list[io.IOBase] = []
    layer_of = {
        kind: text
        if issubclass(kind, io.TextIOBase)
        else buffered
        if kind.__module__ == "_io"
        else codecs
        for kind in _subclasses(_io._IOBase)
    }
    for file in [item for item in gc.get_objects() if type(item) in layer_of]:
        layer_of[type(file)].append(file)
    for layer in (text, codecs, buffered):
        for file in layer:
            with contextlib.suppress(Exception):  # It may be closed, or broken.
                # A layer such as gzip writes its end only when it is closed.
                if file.writable():
                    file.close() if layer is codecs else file.flush()

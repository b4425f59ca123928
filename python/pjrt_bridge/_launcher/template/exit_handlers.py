"""What a preload arranges for the exit happens once, when the template ends, and in no worker.

Otherwise the first worker to end would remove a temporary directory that all of them use. The
handlers of the standard library and of the libraries in `_frameworks` are known to tidy up after
whichever process runs them, as `logging.shutdown` does, so workers keep those.
"""

import atexit
import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from pjrt_bridge import _frameworks

_finalizers: list[Callable[[], object]] = []


class _InThisProcess:
    def __init__(self, handler: Callable[..., object]) -> None:
        self._handler = handler
        self._pid = os.getpid()

    def __call__(self, *args: object, **kwargs: object) -> None:
        if os.getpid() == self._pid:
            self._handler(*args, **kwargs)

    def __eq__(self, other: object) -> bool:  # For `atexit.unregister`.
        return self._handler == other


@contextlib.contextmanager
def withheld() -> Iterator[None]:
    """Keeps from workers the handlers and `weakref.finalize` callbacks registered meanwhile."""
    register, active = atexit.register, True
    trusted = {*sys.stdlib_module_names, *(framework.package for framework in _frameworks.ALL)}

    def register_here(handler: Any, /, *args: object, **kwargs: object) -> Any:
        package = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        # A module that imported this function by name still calls it in a worker.
        is_withheld = active and package not in trusted
        register(_InThisProcess(handler) if is_withheld else handler, *args, **kwargs)
        return handler

    atexit.register = register_here
    try:
        yield
    finally:
        atexit.register, active = register, False
        _withhold_finalizers()


def _withhold_finalizers() -> None:
    idle = {name for framework in _frameworks.ALL for name in framework.idle_finalizers}
    for finalizer, entry in [*weakref.finalize._registry.items()]:  # type: ignore[attr-defined]
        if entry.atexit and getattr(entry.func, "__module__", "") not in idle:
            _finalizers.append(finalizer)
        finalizer.atexit = False


def run() -> None:
    """For the template's own end."""
    for finalizer in reversed(_finalizers):
        finalizer()
    atexit._run_exitfuncs()

"""Where the work that a preload has arranged for the exit is done.

If `preload` names a library that we do not know, its handlers run once, in the template, since in a
worker they could remove what the others still use. A library that we know only tidies up after its
own process, so its `atexit` handlers run in the template and in each worker.
"""

import atexit
import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher.system import cpython, imports

_templates_finalizers: list[Callable[[], object]] = []
_is_template_ending = False


class _InTemplate:
    def __init__(self, handler: Callable[..., object]) -> None:
        self._handler = handler

    def __call__(self, *args: object, **kwargs: object) -> None:
        if _is_template_ending:
            self._handler(*args, **kwargs)

    def __eq__(self, other: object) -> bool:  # For `atexit.unregister`.
        return self._handler == other


@contextlib.contextmanager
def sorted_out(is_named: bool) -> Iterator[None]:
    """For the handlers and `weakref.finalize` callbacks that are registered meanwhile."""
    register, is_active, earlier = atexit.register, is_named, {*cpython.finalizers}

    def register_on_one_side(handler: Any, /, *args: object, **kwargs: object) -> Any:
        module = sys._getframe(1).f_globals.get("__name__", "")
        is_known = imports.is_standard(module) or _frameworks.describes(module)
        # After `from atexit import register`, a module still calls this in a worker, where it must
        # register as usual.
        is_one_sided = is_active and not is_known
        register(_InTemplate(handler) if is_one_sided else handler, *args, **kwargs)
        return handler

    atexit.register = register_on_one_side
    try:
        yield
    finally:
        atexit.register, is_active = register, False
        _sort_out_finalizers(
            [each for each in [*cpython.finalizers] if each not in earlier], is_named
        )


def _sort_out_finalizers(finalizers: list[Any], is_named: bool) -> None:
    idle = {name for framework in _frameworks.ALL for name in framework.idle_finalizers}
    for finalizer in finalizers:
        if finalizer.atexit:
            module = getattr(cpython.finalizers[finalizer].func, "__module__", "")
            if module in idle:
                finalizer.atexit = False
            elif is_named or module == "tempfile":
                finalizer.atexit = False
                _templates_finalizers.append(finalizer)


def run() -> None:
    """For the template's own end."""
    global _is_template_ending
    _is_template_ending = True
    for finalizer in [*cpython.finalizers]:
        finalizer.atexit = False
    for finalizer in reversed(_templates_finalizers):
        finalizer()
    cpython.run_exit_handlers()

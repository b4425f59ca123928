"""Keeps what a fork inherited from the template out of the teardown at its exit.

Tearing torch down takes a third of a second, and finalising a preload's objects in one worker would
take them from all. Python's own finalisation still runs, and two objects act when it drops them:

1. `sys.ps2` goes after the exit handlers, once no other thread can run. It takes the template's
   modules out of `sys.modules`, so that Python tears down only the worker's.
2. The first module in `sys.modules` is cleared last. By then, whatever the worker made that is
   still alive is held by the template's modules, and is finalised in their stead.

Inherited objects are told from the worker's by being frozen, which hides them from the collector.
"""

import atexit
import contextlib
import gc
import inspect
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterable

from pjrt_bridge import _frameworks, native
from pjrt_bridge._launcher.system import imports

_modules: dict[str, types.ModuleType] = {}
_kept: list[object] = []  # Never freed, since this module is one of the template's.


class _WhenDropped:
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __del__(self) -> None:
        self._action()


def seal() -> None:
    """In the template, after each round of imports."""
    _modules.update(sys.modules)
    del _modules["sys"], _modules["builtins"]  # Finalisation looks them up.
    gc.freeze()


def accept() -> None:
    """In a new fork, before any of the user's code."""
    gc.freeze()
    gc.enable()
    native._skip_inherited_exit_handlers()
    atexit.register(_before_teardown, own_marker=[])


def _before_teardown(own_marker: list[object]) -> None:
    _frameworks.before_teardown()
    frames = [
        frame
        for thread, top in sys._current_frames().items()
        if thread != threading.get_ident()
        for frame, _ in traceback.walk_stack(top)
    ]
    in_use = [value for frame in frames for value in (frame.f_globals, *frame.f_locals.values())]
    sys.ps2 = _WhenDropped(lambda: _set_modules_aside(own_marker, in_use))


def _set_modules_aside(own_marker: object, in_use: list[object]) -> None:
    visible = set(map(id, gc.get_objects()))
    if id(own_marker) not in visible or id(_kept) in visible:
        gc.unfreeze()  # The program has frozen or thawed objects itself, so all are torn down.
        _kept.extend(_modules.values())
        # Modules are cleared newest first, and the template's order is not the program's. What a
        # library holds may need a standard module to close, so those go last.
        for name in [name for name in sys.modules if not imports.is_standard(name)]:
            sys.modules[name] = sys.modules.pop(name)
        return
    last = types.ModuleType("last")
    vars(last)["hook"] = _WhenDropped(lambda: _finalize_leftovers(in_use))
    _kept.append(last)
    own = {name: module for name, module in sys.modules.items() if _modules.get(name) is not module}
    sys.modules.clear()
    sys.modules.update({f"{__name__}.last": last, **own})


def _finalize_leftovers(in_use: list[object]) -> None:
    """Leaves alone what is `in_use` by a thread, as Python does: that may hold its locks."""
    gc.callbacks.clear()  # Their modules are gone, and Python's own last collections call none.
    gc.collect()
    made = {id(item): item for item in gc.get_objects()}
    _kept.append(made)
    for item in _holders_first(in_use, made, opaque=()):
        del made[id(item)]
    kinds = {kind for kind in set(map(type, made.values())) if hasattr(kind, "__del__")}
    kinds.discard(_WhenDropped)  # The one that is running this.
    pending = [item for item in made.values() if type(item) in kinds]
    # Through a class or a function, everything would seem to hold everything.
    for item in _holders_first(pending, made, (type, types.FunctionType, types.ModuleType)):
        if type(item) in kinds and not gc.is_finalized(item) and not inspect.isgenerator(item):
            with contextlib.suppress(Exception):
                item.__del__()  # type: ignore[attr-defined]


def _holders_first(
    roots: Iterable[object], made: dict[int, object], opaque: tuple[type, ...]
) -> list[object]:
    """What the roots reach within `made`, so ordered that an archive comes before its file."""
    seen, finished = set(), []
    path: list[tuple[object, list[object]]] = [(None, [*roots])]
    while path:
        if not path[-1][1]:
            finished.append(path.pop()[0])
            continue
        item = path[-1][1].pop()
        if id(item) in made and id(item) not in seen and not issubclass(type(item), opaque):
            seen.add(id(item))
            path.append((item, gc.get_referents(item)))
    return finished[-2::-1]

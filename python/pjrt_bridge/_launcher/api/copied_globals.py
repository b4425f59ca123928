"""Warning of a function whose globals start again with every call to a group."""

import contextlib
import dis
import functools
import types
import weakref
from collections.abc import Iterator

from pjrt_bridge._launcher.control.planning import warn
from pjrt_bridge._launcher.wire import by_value

_ADVICE = "Keep it in pjrt_bridge.state(). If a new copy is what you want, pass it as an argument."


class CopiedGlobals:
    """A function that travels by value brings its globals each time. That is plainly a mistake only
    when the same model, or an assignment to the same global, comes a second time.
    """

    def __init__(self) -> None:
        self._sent: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._assigned: set[str] = set()

    def check(self, fn: object) -> None:
        assigned, stateful = set[str](), dict[str, object]()
        for function in _reached_from(fn, set()):
            assigned |= _globals_assigned_in(function.__code__)
            for name in by_value.names_in(function.__code__):
                if hasattr(type(value := function.__globals__.get(name)), "load_state_dict"):
                    stateful[name] = value
        repeated = {name for name, value in stateful.items() if id(value) in self._sent}
        for name in sorted(repeated | (assigned & self._assigned)):
            warn(f"Each call gets a new copy of the global {name}, so changes are lost. {_ADVICE}")
        self._assigned |= assigned
        for value in stateful.values():
            with contextlib.suppress(TypeError):  # Its class allows no weak reference.
                self._sent[id(value)] = value


def _reached_from(fn: object, seen: set[object]) -> Iterator[types.FunctionType]:
    """Itself, and the functions of its module that it names."""
    if isinstance(fn, functools.partial):
        yield from _reached_from(fn.func, seen)
    elif type(fn) is types.FunctionType and fn not in seen:
        seen.add(fn)
        yield fn
        for name in by_value.names_in(fn.__code__):
            other = fn.__globals__.get(name)
            if type(other) is types.FunctionType and other.__globals__ is fn.__globals__:
                yield from _reached_from(other, seen)


@functools.lru_cache(64)
def _globals_assigned_in(code: types.CodeType) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_GLOBAL"}

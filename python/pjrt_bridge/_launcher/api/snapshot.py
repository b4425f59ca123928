"""Keeping a waiting trial's settings as they were when it was submitted.

A sweep often changes one `config` in a loop, and submits it each time. Pickling every trial at once
would hold a copy of its data for each, so only the small containers around that data are copied.
"""

import argparse
import collections
import copy
import copyreg
import dataclasses
import types
import weakref
from typing import Any, TypeVar

from pjrt_bridge import _frameworks

T = TypeVar("T")

_MOST_ITEMS = 256
_MOST_DEPTH = 10
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
# With any of these, a class has a say in how its objects are copied or freed.
_HOOKS = ("__new__", "__copy__", "__del__", "__reduce__", "__reduce_ex__")
_STATE_HOOKS = ("__getstate__", "__setstate__", "__getattr__")


def _is_plain(item: object) -> bool:
    """Whether it is only a holder of attributes, so that a copy can have no effect."""
    kind = type(item)
    hooks = _HOOKS if dataclasses.is_dataclass(kind) else (*_HOOKS, *_STATE_HOOKS)
    return (
        all(getattr(kind, name, None) is getattr(object, name, None) for name in hooks)
        and (hasattr(item, "__dict__") or dataclasses.is_dataclass(kind))
        and kind not in copyreg.dispatch_table
        and len(getattr(item, "__dict__", ())) <= _MOST_ITEMS
        and not weakref.getweakrefcount(item)  # A finaliser may go with the original's life.
    )


def snapshot(value: T) -> T:
    """Copies small containers, plain objects and libraries' settings. Other objects are shared."""
    copies: dict[int, Any] = {}  # By the original's id, so that one object stays one.

    def visit(item: Any, depth: int) -> Any:
        kind = type(item)
        if id(item) in copies or depth > _MOST_DEPTH:
            return copies.get(id(item), item)
        if kind in (*_DICTS, list, set, tuple) and len(item) <= _MOST_ITEMS:
            if kind is tuple:
                return tuple(visit(each, depth + 1) for each in item)
            made = copies[id(item)] = copy.copy(item)
            if kind in _DICTS:
                made.update({key: visit(each, depth + 1) for key, each in made.items()})
            elif kind is list:
                made[:] = [visit(each, depth + 1) for each in made]
            return made
        if kind in (argparse.Namespace, types.SimpleNamespace) or _is_plain(item):
            try:
                made = copies[id(item)] = copy.copy(item)
            except TypeError:  # It holds state in C. Pickling will say so, in the trial's future.
                return item
            fields = getattr(made, "__dict__", {})
            fields.update({name: visit(each, depth + 1) for name, each in fields.items()})
            return made
        if _frameworks.is_configuration(kind):
            return copies.setdefault(id(item), copy.deepcopy(item))
        return item

    result: T = visit(value, 0)
    return result

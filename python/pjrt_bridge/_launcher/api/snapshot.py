"""Keeping a waiting trial's settings as they were when it was submitted.

A sweep often changes one `config` in a loop, and submits it each time. Pickling every trial at once
would hold a copy of its data for each, so only the small containers around that data are copied.
"""

import argparse
import copy
import dataclasses
import types
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_ITEMS = 256
_MOST_DEPTH = 10


def _is_plain_dataclass(kind: type) -> bool:
    """False if it has a say in how it is copied or freed, since a copy could then have effects."""
    hooks = ("__copy__", "__del__", "__reduce__", "__reduce_ex__")
    has_none = all(getattr(kind, name, None) is getattr(object, name, None) for name in hooks)
    return dataclasses.is_dataclass(kind) and has_none


def snapshot(value: T) -> T:
    """Copies small dicts, lists, sets, namespaces and dataclasses. Other objects are shared."""
    copies: dict[int, Any] = {}  # By the original's id, so that one object stays one.

    def visit(item: Any, depth: int) -> Any:
        kind = type(item)
        if id(item) in copies or depth > _MOST_DEPTH:
            return copies.get(id(item), item)
        if kind in (dict, list, set, tuple) and len(item) <= _MOST_ITEMS:
            if kind is tuple:
                return tuple(visit(each, depth + 1) for each in item)
            made = copies[id(item)] = item.copy()
            if kind is dict:
                made.update({key: visit(each, depth + 1) for key, each in made.items()})
            elif kind is list:
                made[:] = [visit(each, depth + 1) for each in made]
            return made
        if kind in (argparse.Namespace, types.SimpleNamespace) or _is_plain_dataclass(kind):
            made = copies[id(item)] = copy.copy(item)
            fields = getattr(made, "__dict__", {})
            fields.update({name: visit(each, depth + 1) for name, each in fields.items()})
            return made
        return item

    result: T = visit(value, 0)
    return result

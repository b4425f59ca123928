"""Keeping a waiting trial's settings as they were when it was submitted.

A sweep often changes one `config` in a loop, and submits it each time. Pickling every trial at once
would hold a copy of its data for each, so only the small containers around that data are copied.
"""

import argparse
import collections
import copy
import dataclasses
import functools
import types
from collections.abc import Iterable
from typing import Any, TypeVar

from pjrt_bridge import _frameworks

T = TypeVar("T")

_MOST_ITEMS = 256
_MOST_DEPTH = 10
_MOST_PARTS = 1000  # Of a plain object. One with more holds data, not settings.
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_CONTAINERS = (*_DICTS, list, set, tuple)
# With any of these, a class has a say in how its objects are copied or freed.
_HOOKS = ("__copy__", "__del__", "__reduce__", "__reduce_ex__")
_STATE_HOOKS = ("__new__", "__getstate__", "__setstate__", "__getattr__")


def _has_none(kind: type, hooks: Iterable[str]) -> bool:
    return all(getattr(kind, name, None) is getattr(object, name, None) for name in hooks)


def _is_record(kind: type) -> bool:
    is_namespace = kind in (argparse.Namespace, types.SimpleNamespace)
    return is_namespace or (dataclasses.is_dataclass(kind) and _has_none(kind, _HOOKS))


def _is_plain(item: object) -> bool:
    return _has_none(type(item), _HOOKS + _STATE_HOOKS) and hasattr(item, "__dict__")


def snapshot(value: T, with_plain_objects: bool = False) -> T:
    """Copies small containers, namespaces, dataclasses and libraries' configurations. Other objects
    are shared.
    """
    copies: dict[int, Any] = {}  # By the original's id, so that one object stays one.

    def visit(item: Any, depth: int) -> Any:
        kind = type(item)
        if id(item) in copies or depth > _MOST_DEPTH:
            return copies.get(id(item), item)
        if kind in _CONTAINERS and len(item) <= _MOST_ITEMS:
            if kind is tuple:
                return tuple(visit(each, depth + 1) for each in item)
            made = copies[id(item)] = copy.copy(item)
            if kind in _DICTS:
                made.update({key: visit(each, depth + 1) for key, each in made.items()})
            elif kind is list:
                made[:] = [visit(each, depth + 1) for each in made]
            return made
        if _is_record(kind) or (with_plain_objects and _is_plain(item)):
            made = copies[id(item)] = copy.copy(item)
            fields = getattr(made, "__dict__", {})
            fields.update({name: visit(each, depth + 1) for name, each in fields.items()})
            return made
        if _frameworks.is_configuration(kind):
            return copies.setdefault(id(item), copy.deepcopy(item))
        return item

    result: T = visit(value, 0)
    return result


def _parts_of(root: object) -> list[object] | None:
    """All that it holds, in order. None if that is much, or could call back into it."""
    parts: list[object] = []
    pending = [root]
    while pending and len(parts) < _MOST_PARTS:
        item: Any = pending.pop()
        if isinstance(item, (types.MethodType, functools.partial)):
            return None
        parts.append(item)
        if type(item) in _CONTAINERS and len(item) <= _MOST_ITEMS:
            pending += [*item, *item.values()] if type(item) in _DICTS else item
        elif _is_record(type(item)) or _is_plain(item):
            pending.append(getattr(item, "__dict__", None))
    return None if pending else parts


class PlainArguments:
    """The arguments that are small objects of plain classes, with a copy of each.

    Such an object is equal only to itself, and another argument may hold it too. So its copy is
    used only if the caller has changed it since.
    """

    __slots__ = ("_kept",)

    def __init__(self, arguments: Iterable[object]) -> None:
        self._kept = tuple(
            (parts, snapshot(each, with_plain_objects=True))
            for each in arguments
            if _is_plain(each) and not _is_record(type(each)) and (parts := _parts_of(each))
        )

    def changed(self) -> dict[int, object]:
        """By the id of each that has changed, its copy."""
        return {
            id(parts[0]): earlier
            for parts, earlier in self._kept
            if [*map(id, parts)] != [*map(id, _parts_of(parts[0]) or ())]
        }

"""One process's warning filters as plain data, for another to adopt without importing anything."""

import builtins
import functools
import re
import warnings
from typing import Any

_Name = tuple[str, str]  # A category's module, and its own name.
# The entries of `warnings.filters`, with names for categories. Patterns compare by value.
Filters = tuple[tuple[str, re.Pattern[str] | None, tuple[_Name, ...], object, int], ...]

_own: list[Any] | None = None  # This process's filters, while it has another's.


def describe() -> Filters:
    return tuple(
        (action, message, _names(category), module, line)
        for action, message, category, module, line in warnings.filters
    )


def adopt(filters: Filters | None) -> None:
    """With None, the process has its own again."""
    global _own
    if filters is not None:
        _own = [*warnings.filters] if _own is None else _own
        _replace([(act, text, _category(names), *place) for act, text, names, *place in filters])
    elif _own is not None:
        _replace(_own)
        _own = None


def _replace(entries: list[Any]) -> None:
    warnings.resetwarnings()  # Python then also forgets which warnings it has shown.
    warnings.filters.extend(entries)  # type: ignore[attr-defined]


def _names(category: Any) -> tuple[_Name, ...]:
    if isinstance(category, tuple):  # `simplefilter` takes whatever `issubclass` does.
        return tuple(name for each in category for name in _names(each))
    module = "__main__" if category.__module__ == "__mp_main__" else category.__module__
    return ((module, category.__name__),)


class _ByName(type):
    """The type of a category that stands for others, whose modules may not have been imported."""

    names: tuple[_Name, ...]

    def __subclasscheck__(cls, other: type) -> bool:
        return any(_names(base)[0] in cls.names for base in other.__mro__)


@functools.cache
def _category(names: tuple[_Name, ...]) -> Any:
    if len(names) == 1 and names[0][0] == "builtins" and hasattr(builtins, names[0][1]):
        return getattr(builtins, names[0][1])
    return _ByName("_or_".join(name for _, name in names), (Warning,), {"names": names})

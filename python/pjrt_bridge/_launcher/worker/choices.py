"""Keeps a script's own `os.environ[...] = ...` from undoing the launch's choice of devices.

Setting the variables again afterwards would be too late for a library that the script imports in
its next line, so such a write is not made at all.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any


def hold(names: frozenset[str], on_refusal: Callable[[str, str | None], None]) -> None:
    """From now on, `os.environ` ignores a change to those variables, and tells `on_refusal`."""
    base: Any = type(os.environ)

    class Environ(base):  # type: ignore[misc]
        def __setitem__(self, name: str, value: str) -> None:
            if name not in names:
                super().__setitem__(name, value)
            elif value != self.get(name):
                on_refusal(name, value)

        def __delitem__(self, name: str) -> None:
            if name in names and name in self:
                on_refusal(name, None)
            else:
                super().__delitem__(name)

        def clear(self) -> None:  # The inherited one would never finish.
            for name in set(self) - names:
                del self[name]

    os.environ.__class__ = Environ


@contextlib.contextmanager
def held(names: frozenset[str]) -> Iterator[None]:
    """Like `hold`, but silent and only for the block. It is for importing the caller's modules
    again: the launch has already taken their changes into account.
    """
    if not names:
        yield
        return
    original, values = type(os.environ), {name: os.environ.get(name) for name in names}
    hold(names, lambda name, value: None)
    try:
        yield
    finally:
        os.environ.__class__ = original
        for name, value in values.items():  # In case of os.putenv(), or a setenv() in C.
            os.unsetenv(name) if value is None else os.putenv(name, value)

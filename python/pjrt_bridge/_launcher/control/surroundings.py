"""Noticing what the caller has changed since its lasting workers started."""

import contextlib
import operator
import os
import sys
import types
from typing import Any

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher.control.output import Output
from pjrt_bridge._launcher.control.setup import absolute_sys_path
from pjrt_bridge._launcher.system import imports
from pjrt_bridge._launcher.wire.calls import Surroundings

_spec_of = operator.attrgetter("__spec__")


class Changes:
    """`now` gives the same object until something changes, and is quick while nothing does."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._seen: tuple[Any, ...] = ()
        self._examined: set[str] = set()
        self._own: list[types.ModuleType] = []  # The modules of the user's own files.
        self._specs: list[object] = []  # Theirs, which a reload replaces.
        self._edits: list[int] = []  # When each one's file was last written.
        self._reloads: dict[str, int] = {}
        self._latest = self._update()

    def now(self) -> Surroundings:
        is_same = self._seen == self._glance() and not any(
            map(operator.is_not, map(_spec_of, self._own), self._specs)
        )
        if not is_same or _has_autoreload():
            self._latest = latest if (latest := self._update()) != self._latest else self._latest
        return self._latest

    @staticmethod
    def _glance() -> tuple[Any, ...]:
        replaced = sys.stdout is sys.__stdout__, sys.stderr is sys.__stderr__
        return [*sys.path], replaced, len(sys.modules), _frameworks.call_settings()

    def _update(self) -> Surroundings:
        seen, path = self._glance(), absolute_sys_path()
        search_path = imports.SearchPath(path)
        for name in {*sys.modules} - self._examined:
            module = sys.modules.get(name)
            namespace = vars(module) if type(module) is types.ModuleType else {}
            file = str(namespace.get("__file__"))
            is_named = getattr(namespace.get("__spec__"), "name", None) == name
            if module and is_named and file.endswith(".py") and not search_path.is_installed(file):
                self._own.append(module)
                self._specs.append(module.__spec__)
                self._edits.append(_written_at(module))
            self._examined.add(name)
        for index, module in enumerate(self._own):
            edit = _written_at(module) if _has_autoreload() else self._edits[index]
            if module.__spec__ is not self._specs[index] or edit != self._edits[index]:
                self._specs[index], self._edits[index] = module.__spec__, edit
                self._reloads[module.__name__] = self._reloads.get(module.__name__, 0) + 1
        self._seen = seen
        return Surroundings(path, self._output.direct(), {**self._reloads}, seen[-1])


def _has_autoreload() -> bool:
    """It may patch an edited module's functions in place, and leave its spec as it was."""
    return "IPython.extensions.autoreload" in sys.modules


def _written_at(module: types.ModuleType) -> int:
    with contextlib.suppress(OSError):
        return os.stat(module.__file__ or "").st_mtime_ns
    return 0

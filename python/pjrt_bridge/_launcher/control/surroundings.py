"""Noticing what the caller has changed since its lasting workers started."""

import contextlib
import os
import sys
import threading
import types
from typing import Any

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher.control.output import Output
from pjrt_bridge._launcher.control.planning import warn
from pjrt_bridge._launcher.control.setup import absolute_sys_path
from pjrt_bridge._launcher.system import imports
from pjrt_bridge._launcher.wire.calls import Surroundings


class Changes:
    """`now` gives the same object until something changes, and is quick while nothing does."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._seen: tuple[Any, ...] = ()
        self._examined: set[str] = set()
        # By each of the user's own modules: its spec, which a reload replaces, and its file's age.
        self._specs: dict[str, object] = {}
        self._edits: dict[str, int] = {}
        self._reloads: dict[str, int] = {}
        self._directory: str | None = _directory()  # The workers', until the user has been told.
        self._lock = threading.RLock()
        self._latest = self._update()

    def now(self) -> Surroundings:
        if self._directory and self._directory != _directory():
            theirs, self._directory = self._directory, None
            warn(
                f"The working directory has changed, but the group's workers started in {theirs}. "
                "Pass them absolute paths, or call os.chdir in them."
            )
        is_same = self._seen == self._glance()
        for name, spec in self._specs.items():
            is_same &= getattr(sys.modules.get(name), "__spec__", spec) is spec
        if not is_same or _has_autoreload():
            with self._lock:
                if (latest := self._update()) != self._latest:
                    self._latest = latest
        return self._latest

    @staticmethod
    def _glance() -> tuple[Any, ...]:
        replaced = sys.stdout is sys.__stdout__, sys.stderr is sys.__stderr__
        return [*sys.path], replaced, len(sys.modules), _frameworks.call_settings()

    def _update(self) -> Surroundings:
        seen, path = self._glance(), absolute_sys_path()
        search_path = imports.SearchPath(path)
        # In the order of the latest reloads, since each moves its module to the end.
        for name, module in [*sys.modules.items()]:
            if name in self._specs:
                self._note_reload(name, module)
            elif name not in self._examined and _is_own(name, module, search_path):
                self._specs = {**self._specs, name: module.__spec__}  # Another thread may read it.
                self._edits[name] = _written_at(module)
            self._examined.add(name)
        self._seen = seen
        return Surroundings(path, self._output.direct(), {**self._reloads}, seen[-1])

    def _note_reload(self, name: str, module: types.ModuleType) -> None:
        spec = getattr(module, "__spec__", self._specs[name])
        edit = _written_at(module) if _has_autoreload() else self._edits[name]
        if spec is not self._specs[name] or edit != self._edits[name]:
            self._specs[name], self._edits[name] = spec, edit
            self._reloads[name] = self._reloads.pop(name, 0) + 1


def _is_own(name: str, module: object, path: imports.SearchPath) -> bool:
    namespace = vars(module) if type(module) is types.ModuleType else {}
    file = str(namespace.get("__file__"))
    is_named = getattr(namespace.get("__spec__"), "name", None) == name
    return is_named and file.endswith(".py") and not path.is_installed(file)


def _directory() -> str:
    with contextlib.suppress(OSError):
        return os.getcwd()
    return ""


def _has_autoreload() -> bool:
    """It may patch an edited module's functions in place, and leave its spec as it was."""
    return "IPython.extensions.autoreload" in sys.modules


def _written_at(module: types.ModuleType) -> int:
    with contextlib.suppress(OSError):
        return os.stat(getattr(module, "__file__", None) or "").st_mtime_ns
    return 0

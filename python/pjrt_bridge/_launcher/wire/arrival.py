"""Held libraries arrive in a worker when its job imports them, with all that they then do.

Importing from a step's own library brings that step and the earlier ones. Importing a package that
merely came with a step, as yaml does, brings that package alone.
"""

import contextlib
import copy
import importlib.machinery
import logging
import os
import random
import sys
import threading
import types
import warnings
from collections.abc import Iterable
from typing import Any

from pjrt_bridge import _frameworks
from pjrt_bridge._errors import FailedPreconditionError
from pjrt_bridge._frameworks import import_hook
from pjrt_bridge._launcher.system import cpython, imports, variables
from pjrt_bridge._launcher.wire.steps import ABSENT, Bequest, LoggerState, Step

_SET_BY_IMPORT = {"__spec__", "__loader__", "__package__", "__cached__", "__file__"}


class TooLateError(FailedPreconditionError):
    subject = ""  # What the job has changed.


class Arrival:
    """A finder, first in `sys.meta_path`. Any thread may import."""

    def __init__(self, bequest: Bequest) -> None:
        self._bequest, self._steps, self._arrived = bequest, bequest.steps, 0
        self._owners = {imports.package_of(step.name) for step in self._steps}
        self._shown: set[tuple[int, str]] = set()  # Packages that came ahead of their steps.
        self._claimed: set[str] = set()  # Modules that a thread is about to put in place itself.
        self._lock = threading.RLock()

    def begin(self) -> None:
        before, after = self._bequest.added_to_path
        sys.path[:] = [*before, *sys.path, *after]
        self._path, self._pid = [*sys.path], os.getpid()
        for step in self._steps:
            _frameworks.renew(step.modules)
            import_hook.preloaded.append(step.modules)
        self.reveal(self._bequest.visible)
        if self._steps:
            sys.meta_path.insert(0, self)

    def _hidden(self, name: str) -> Any:
        return next(
            (s.modules[name] for s in self._steps[self._arrived :] if name in s.modules), None
        )

    def find_spec(self, name: str, path: object, target: object = None) -> Any:
        is_import = imports.is_being_imported() and target is None
        holder = next((step for step in self._steps if name in step.modules), None)
        module = holder and holder.modules[name]
        # Another thread may have brought it since this one looked. Python would then run it again.
        has_just_come = is_import and holder and sys.modules.get(name) is module
        if not has_just_come and (self._hidden(name) is None or name in sys.modules):
            lessons, package = self._bequest.lessons, imports.package_of(name)
            is_lazy = package in _frameworks.VOUCHED and package != name
            is_held = is_lazy and any(package in step.modules for step in self._steps)
            if lessons and is_held and is_import and os.getpid() == self._pid:
                lessons.note(name)
            return None
        if is_import:
            self._claimed.add(name)
            sys.modules.pop(name, None)
        own = getattr(module, "__dict__", {}).get("__spec__")
        spec = copy.copy(own) if own else importlib.machinery.ModuleSpec(name, None)
        spec.name, spec.loader = name, _Loader(self, name, module, own)
        return spec

    def bring(self, name: str) -> None:
        self._claimed.discard(name)
        count = next(n + 1 for n, step in enumerate(self._steps) if name in step.modules)
        if (package := imports.package_of(name)) in self._owners:
            return self.reveal(count)
        with self._lock:
            for index in range(self._arrived, count):
                if package in self._steps[index].packages and (index, package) not in self._shown:
                    self._check(self._steps[index], package)
                    self._show(index, package)
                    self._shown.add((index, package))
                    own = (
                        f
                        for f in self._steps[index].filters
                        if imports.package_of(f[0][2].__module__) == package
                    )
                    _add_filters(own)
        return None

    def reveal(self, count: int) -> None:
        with self._lock:
            while (index := self._arrived) < count:
                step, was_hidden = self._steps[index], index >= self._bequest.visible
                if was_hidden:
                    self._check(step)
                for record in step.logged_early:
                    _log(record, logging.getLogger(record.name if was_hidden else None))
                if was_hidden:
                    self._show(index)
                self._arrived += 1
                variables.apply_changes(os.environ, step.written)
                if not was_hidden:
                    _frameworks.arrive(step.modules)
                _repeat(step)

    def _check(self, step: Step, package: str | None = None) -> None:
        """Raises if the job has changed what the import depended on, in a way that its source did
        not show.
        """
        changes = [
            name
            for name in step.differing(os.environ)
            if not package or package in step.read.get(name, ())
        ]
        wanted = {package} if package else step.looked_for
        for directory in {*filter(lambda each: isinstance(each, str), sys.path)} - {*self._path}:
            for name in wanted & {
                entry.removesuffix(".py") for entry in imports.entries(directory or ".")
            }:
                now, then = (
                    imports.SearchPath(each).locate(name) for each in (sys.path, self._path)
                )
                changes += ["sys.path"] * (now != then and os.path.isfile([*now, ""][0]))
        changes += [
            f"sys.modules[{name!r}]"
            for name in wanted
            if name in step.modules
            and sys.modules.get(name, step.modules[name]) is not step.modules[name]
        ]
        if changes:
            error = TooLateError(
                f"The job has changed {changes[0]}, in code that we could not read beforehand. "
                f"Importing {package or step.name} depends on that, but it was preloaded.",
                "Make the change before the launch, or pass preload=False (`--preload none`).",
            )
            error.subject = changes[0]
            raise error

    def _show(self, index: int, package: str | None = None) -> None:
        step = self._steps[index]

        def is_due(name: str) -> bool:
            owner = imports.package_of(name)
            return owner == package if package else (index, owner) not in self._shown

        due = [names for each, names in step.packages.items() if is_due(each)]
        is_whole = len(due) == len(step.packages)
        modules = step.modules if is_whole else {n: step.modules[n] for names in due for n in names}
        with cpython.no_finder_running():
            claimed = self._claimed & modules.keys()
            sys.modules.update(
                {n: m for n, m in modules.items() if n not in claimed} if claimed else modules
            )
        for link in step.links:
            if is_due(link.package) and link.namespace.get(link.name, ABSENT) is link.before:
                link.namespace[link.name] = link.after
        for logger, before, after in step.loggers:
            if is_due(logger.name):
                _set_up(logger, before, after)
        logging.root.setLevel(logging.root.level)  # Loggers then forget the levels they knew.
        _frameworks.arrive(modules)


class _Loader:
    def __init__(self, arrival: Arrival, name: str, module: Any, spec: Any) -> None:
        self._arrival, self._name, self._module, self._spec = arrival, name, module, spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._spec and self._spec.loader, name)

    def create_module(self, spec: object) -> types.ModuleType:
        self._namespace = getattr(self._module, "__dict__", {})
        self._own = {key: self._namespace[key] for key in _SET_BY_IMPORT & self._namespace.keys()}
        return self._module  # type: ignore[no-any-return]

    def exec_module(self, module: types.ModuleType) -> None:
        for key in _SET_BY_IMPORT - self._own.keys():
            self._namespace.pop(key, None)
        self._namespace.update(self._own)
        self._arrival.bring(self._name)


def _set_up(logger: logging.Logger, before: LoggerState, after: LoggerState) -> None:
    """What the import changed overrides what the job has set, and the rest of that stays."""
    logger.disabled = False  # Configuring logging disables only the loggers that exist by then.
    logger.level = logger.level if before.level == after.level else after.level
    logger.propagate = logger.propagate if before.propagate == after.propagate else after.propagate
    streams = {id(sys.__stdout__): sys.stdout, id(sys.__stderr__): sys.stderr}
    for handler in before.handlers:
        if handler not in after.handlers:
            logger.removeHandler(handler)
    # A library adds one to the root through basicConfig(), which does nothing a second time.
    for handler in () if logger is logging.root and logger.handlers else after.handlers:
        if handler not in before.handlers:
            logger.addHandler(handler)
            if (stream := streams.get(id(vars(handler).get("stream")))) is not None:
                vars(handler).update(
                    stream=stream, **{"flush": stream.flush} if "flush" in vars(handler) else {}
                )


def _repeat(step: Step) -> None:
    """Repeats the import's output, warnings and logs under the job's own settings, and uses up as
    many random numbers as it did.
    """
    random.getrandbits(32 * step.drawn[0])
    if step.drawn[1]:
        sys.modules["numpy.random"].bytes(4 * step.drawn[1])
    for number, text in step.printed.items():
        with contextlib.suppress(OSError):
            os.write(number, text)
    for said in step.said:
        if isinstance(said, warnings.WarningMessage):
            files = {getattr(m, "__dict__", {}).get("__file__"): n for n, m in step.modules.items()}
            module = files.get(said.filename)
            warnings.warn_explicit(
                said.message, said.category, said.filename, said.lineno, module or ""
            )
        else:
            _log(said, logging.getLogger(said.name))
    _add_filters(step.filters)


def _add_filters(filters: Iterable[tuple[Any, bool]]) -> None:
    for (action, message, category, module, line), append in filters:
        message, module = (getattr(each, "pattern", each) or "" for each in (message, module))
        warnings.filterwarnings(action, message, category, module, line, append)


def _log(old: logging.LogRecord, logger: logging.Logger) -> None:
    if logger.isEnabledFor(old.levelno):
        place = old.pathname, old.lineno
        record = logger.makeRecord(old.name, old.levelno, *place, old.msg, (), None, old.funcName)
        record.args = old.args
        logger.handle(record)

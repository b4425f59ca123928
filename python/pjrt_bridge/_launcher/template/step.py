"""One import in the template, watched for all that would make a fork differ from a fresh worker."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pjrt_bridge import _frameworks, native
from pjrt_bridge._frameworks import generators
from pjrt_bridge._launcher import imports
from pjrt_bridge._launcher.system import proc
from pjrt_bridge._launcher.template import dependencies, exit_handlers, hazards, reads
from pjrt_bridge._launcher.wire.messages import Needs


@dataclass(frozen=True)
class Step:
    name: str  # A module, or `module:name` for a name that its module may load lazily.
    owner: str  # The library that the user's code imported or called, to bring this about.
    # For one that an earlier worker imported, the variables that it had changed by then.
    changed: frozenset[str] | None = None

    def is_possible(self) -> bool:
        """Whether it has yet to be taken, and the step before it has been."""
        module, _, attribute = self.name.partition(":")
        if attribute:
            return attribute not in getattr(sys.modules.get(module), "__dict__", [attribute])
        parent = module.rpartition(".")[0]
        return module not in sys.modules and (not parent or parent in sys.modules)


class UnsafeError(BaseException):
    """The process may no longer be forked. Not an Exception, which libraries would catch."""


class Import:
    """Takes one step."""

    def __init__(self, step: Step, needs: Needs, known: dependencies.Dependencies) -> None:
        self._step, self._needs, self._known = step, needs, known
        self._is_named = needs.recipe.named is not None
        self._reads = reads.Watch()
        self._hazards = hazards.Watch(lambda: self._is_named or self._is_trusted())
        self._generators = generators.Watch(self._is_trusted, _frameworks.PASSING_GENERATORS)
        self._objection: str | None = None

    def run(self, spare_pid: int) -> reads.Reads:
        """Raises UnsafeError, or ModuleNotFoundError if there is no such module."""
        module, _, attribute = self._step.name.partition(":")
        try:
            with self._watching():
                if attribute:
                    __import__(module, fromlist=[attribute])
                else:
                    importlib.import_module(module)
        except BaseException as error:
            if isinstance(error, ModuleNotFoundError) and error.name == module:
                raise
            self._objection = self._objection or f"importing it raised {error!r}"
        if objection := self._objection or self._hazards.finish() or self._judge(spare_pid):
            raise UnsafeError(objection)
        return self._reads.reads

    def _judge(self, spare_pid: int) -> str | None:
        found = self._reads.reads
        read = found.variables | found.by_native_code
        if names := dependencies.set_after_fork(self._needs, found.variables, read):
            return f"{min(names)} was read, which is set for each worker"
        for name in self._step.changed or ():
            if name in read | found.harmless or name.startswith(tuple(found.prefixes)):
                return f"{name} was read, which the job sets first"
        if found.started_a_process and proc.descendants(spared=[spare_pid]):
            return "a process was left running"
        if self._generators.finish():
            return "random numbers were seeded or drawn, which all workers would share"
        return None

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        watcher: Any = imports.Watcher(self._note_search)
        with exit_handlers.sorted_out(self._is_named), self._generators.watching():
            sys.meta_path.insert(0, watcher)
            native._listen_to_audit([*reads.EVENTS, *hazards.EVENTS], self._hear)
            try:
                with self._reads.watching():
                    yield
            finally:
                native._listen_to_audit([], None)
                sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not watcher]

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        (self._hazards if event in hazards.EVENTS else self._reads).hear(event, arguments)

    def _note_search(self, name: str, is_import: bool) -> None:
        if is_import:
            self._known.attempted.add(name)
            if not _frameworks.describes(self._step.owner):
                self._generators.note_import(_frameworks.describes(name))
        if "." in name:
            return
        self._known.looked_for.add(name)
        if is_import and name in self._needs.recipe.forbidden:
            self._objection = f"{name} was imported, which each worker must do for itself"
        elif is_import and not self._is_named and self._is_own(name):
            self._objection = f"your own module {name} was imported"
        if self._objection:
            raise UnsafeError(self._objection)

    def _is_own(self, package: str) -> bool:
        path = self._known.path
        files = path.locate(package)
        if not files or not files[0].endswith(".py") or path.is_installed(files[0]):
            return False
        return not path.is_library(package)

    def _is_trusted(self) -> bool:
        """Whether the running code is part of a framework's import, whose forks we have tested."""
        return _frameworks.describes(self._step.owner) or any(
            _frameworks.describes(module) and frame.f_code.co_name == "<module>"
            for module, frame in imports.callers()
        )

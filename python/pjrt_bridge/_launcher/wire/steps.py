"""What the template holds: one step for each import, with all that the import did.

A job must not be able to tell that a library came early. So a worker starts without those that its
job has yet to import, and each step's effects happen when it does. See `arrival.py`.
"""

import logging
import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pjrt_bridge._launcher.wire.lessons import Lessons
from pjrt_bridge._values import EnvironmentChanges

ABSENT = object()


class Link(NamedTuple):
    """A name in an earlier package that a step has loaded lazily, or a function that it wrapped."""

    package: str
    namespace: dict[str, Any]
    name: str
    before: object
    after: object


class LoggerState(NamedTuple):
    level: int = logging.NOTSET
    propagate: bool = True
    handlers: tuple[logging.Handler, ...] = ()


@dataclass(eq=False, repr=False)
class Step:
    name: str
    seconds: float = 0
    modules: dict[str, Any] = field(default_factory=dict)  # The new ones, but for standard ones.
    packages: dict[str, list[str]] = field(default_factory=dict)  # Their names, by package.
    links: list[Link] = field(default_factory=list)
    looked_for: set[str] = field(default_factory=set)  # Packages, whether or not they were found.
    read: dict[str, set[str]] = field(default_factory=dict)  # Variables, with their readers.
    prefixes: tuple[str, ...] = ()  # Of variables that it looked through.
    seen: dict[str, str] = field(default_factory=dict)  # The values of all those variables then.
    written: EnvironmentChanges = field(default_factory=dict)
    printed: dict[int, bytes] = field(default_factory=dict)  # By descriptor.
    said: list[warnings.WarningMessage | logging.LogRecord] = field(default_factory=list)
    # Records that came before it had set up their loggers.
    logged_early: list[logging.LogRecord] = field(default_factory=list)
    drawn: tuple[int, int] = (0, 0)  # Words, from the global generators of `random` and NumPy.
    # Each warning filter that it added, and whether that was appended.
    filters: list[tuple[Any, bool]] = field(default_factory=list)
    # Those that it made or changed, with their states before and after.
    loggers: list[tuple[logging.Logger, LoggerState, LoggerState]] = field(default_factory=list)

    def depends_on(self, variable: str) -> bool:
        return variable in self.read or variable.startswith(self.prefixes)

    def values_in(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {name: environment[name] for name in environment if self.depends_on(name)}

    def differing(self, environment: Mapping[str, str], unsure: Iterable[str] = ()) -> list[str]:
        """The variables that it read whose values are now others, or may be."""
        now = self.values_in(environment)
        changed = {name for name, _ in now.items() ^ self.seen.items()}
        # The caller may have imported the same library, and so have set the same default.
        changed -= {name for name, value in self.written.items() if value == now.get(name)}
        return sorted(changed.union(filter(self.depends_on, unsure)))

    def hide(self) -> None:
        for name in self.modules:
            sys.modules.pop(name, None)
        for _, namespace, name, before, _ in self.links:
            namespace.pop(name, None) if before is ABSENT else namespace.update({name: before})
        for logger, before, _ in self.loggers:
            logger.level, logger.propagate, logger.handlers = *before[:2], [*before.handlers]


class Bequest(NamedTuple):
    """From the template to one launch's workers."""

    steps: list[Step]
    visible: int  # How many steps come before all else that the job does, and so are never hidden.
    added_to_path: tuple[list[str], list[str]]  # By the steps, at its start and at its end.
    lessons: Lessons | None = None

    def hide(self) -> None:
        for step in reversed(self.steps[self.visible :]):
            step.hide()
        logging.root.setLevel(logging.root.level)  # Loggers then forget the levels they knew.

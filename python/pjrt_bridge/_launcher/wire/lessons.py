"""What a launch's first worker tells the template of its imports, as they happen.

It writes to memory that they share, so a killed worker loses nothing, and no descriptor is at risk.
"""

import contextlib
import mmap
from collections.abc import Iterator
from typing import NamedTuple

_SIZE = 1 << 20


class Lesson(NamedTuple):
    module: str
    owner: str  # The library that the user's code imported or called, to bring this about.
    changed: frozenset[str]  # The variables that the worker had changed by then.


class Lessons:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _SIZE)

    def note_import(self, module: str, owner: str) -> None:
        self._write(f"{module}={owner}")

    def note_change(self, variable: str) -> None:
        self._write(f"={variable}")

    def _write(self, line: str) -> None:
        with contextlib.suppress(ValueError):  # It is full.
            self._memory.write(f"{line}\n".encode(errors="surrogateescape"))

    def __iter__(self) -> Iterator[Lesson]:
        changed: frozenset[str] = frozenset()
        text = self._memory[: self._memory.find(b"\0", 0)].decode(errors="surrogateescape")
        for line in text.split("\n")[:-1]:
            module, _, name = line.partition("=")
            if module:
                yield Lesson(module, name, changed)
            else:
                changed |= {name}

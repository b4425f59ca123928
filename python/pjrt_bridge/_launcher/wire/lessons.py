"""The modules of held libraries that a launch's first worker had to import for itself.

It writes to memory that it shares with the template, so a killed worker loses nothing, and no
descriptor is at risk.
"""

import contextlib
import mmap


class Lessons:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1 << 20)

    def note(self, module: str) -> None:
        with contextlib.suppress(ValueError):  # It is full.
            self._memory.write(f"{module}\n".encode())

    def modules(self) -> list[str]:
        return self._memory[: self._memory.find(b"\0", 0)].decode().split("\n")[:-1]

    def close(self) -> None:
        self._memory.close()

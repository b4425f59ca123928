"""Files with no name on any disk, which are gone once nobody has them open."""

import contextlib
import os
from pathlib import Path
from typing import BinaryIO

from pjrt_bridge import native


def create(name: str = "pjrt-bridge") -> int:
    return native._create_memory_file(name)


def reopen(descriptor: int, mode: str) -> BinaryIO:
    """Opens the same file again, with a position of its own."""
    return open(f"/proc/self/fd/{descriptor}", mode)  # type: ignore[return-value]


def is_named(descriptor: int | str, name: str, pid: int | str = "self") -> bool:
    return os.readlink(f"/proc/{pid}/fd/{descriptor}") == f"/memfd:{name} (deleted)"


def of_process(pid: int, name: str) -> list[Path]:
    """Paths to the memory files of that name that a process has open."""
    found = []
    with contextlib.suppress(OSError):
        for entry in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if is_named(entry, name, pid):
                    found.append(Path(f"/proc/{pid}/fd/{entry}"))
    return found

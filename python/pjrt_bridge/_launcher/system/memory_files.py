"""Files with no name on any disk, which are gone once nobody has them open."""

import contextlib
import os
from pathlib import Path
from typing import BinaryIO

from pjrt_bridge import native


def create(name: str = "pjrt-bridge") -> int:
    return native._create_memory_file(name)


def reopen(descriptor: int, mode: str) -> BinaryIO:
    """With a position of its own."""
    return open(f"/proc/self/fd/{descriptor}", mode)  # type: ignore[return-value]


def of_process(pid: int, name: str) -> list[Path]:
    """Paths to the memory files of that name that a process has open."""
    found = []
    with contextlib.suppress(OSError):
        for entry in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(path := f"/proc/{pid}/fd/{entry}") == f"/memfd:{name} (deleted)":
                    found.append(Path(path))
    return found

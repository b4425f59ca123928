"""What callers and templates say of themselves, each in a memory file.

It is read through /proc, so only the same user can, it cannot outlive its process, and the reader
never waits for that process.
"""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from pjrt_bridge._launcher.system import memory_files, proc

LAUNCH, TEMPLATE = "pjrt-bridge-launch", "pjrt-bridge-template"


@dataclasses.dataclass
class Rank:
    rank: int
    pid: int
    device: str


@dataclasses.dataclass
class TemplateState:
    address: str | None = None  # Where it listens, if it is kept warm.
    is_busy: bool = False  # Whether it is at work, and so may be slow to answer.
    packages: list[str] = dataclasses.field(default_factory=list)  # Those that it holds.


class Entry:
    def __init__(self, kind: str) -> None:
        self._file = memory_files.create(kind)

    def publish(self, **description: object) -> None:
        # Readers take the first line, so the rest of a longer, earlier one does no harm.
        os.pwrite(self._file, json.dumps({"pid": os.getpid(), **description}).encode() + b"\n", 0)

    def close(self) -> None:
        os.close(self._file)


def _descriptions(kind: str, pids: Iterable[int]) -> Iterator[dict[str, Any]]:
    for pid in pids:
        for path in memory_files.of_process(pid, kind):
            with contextlib.suppress(OSError, ValueError):  # It has just begun, or just ended.
                description = json.loads(path.read_bytes().partition(b"\n")[0])
                if description["pid"] == pid:  # Not a fork of the process that wrote it.
                    yield description


def launches() -> list[dict[str, Any]]:
    """What this user's callers have published, oldest first."""
    return sorted(_descriptions(LAUNCH, proc.own_processes()), key=lambda each: each["started"])


def templates(pids: Iterable[int] | None = None) -> dict[int, TemplateState]:
    """By pid, those among `pids`, or all of this user's."""
    return {
        each["pid"]: TemplateState(each["address"], each["is_busy"], each["packages"])
        for each in _descriptions(TEMPLATE, proc.own_processes() if pids is None else pids)
    }

"""What callers, templates and workers say of themselves, each in a memory file.

It is read through /proc, so only the same user can, it cannot outlive its process, and the reader
never waits for that process.
"""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pjrt_bridge._launcher.system import memory_files, proc

LAUNCH, TEMPLATE, PROGRESS = "pjrt-bridge-launch", "pjrt-bridge-template", "pjrt-bridge-progress"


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


class Wait(NamedTuple):
    """A replica's wait for others, in a collective or an exchange."""

    rank: int  # -1 in a collective, for the caller to fill in.
    scope: str  # With `number`, it names the collective or exchange alike on every rank.
    number: int
    title: str  # Those two, for people.
    operation: str
    values: str  # Their count and type. Empty unless every rank must bring the same.
    members: list[int] | None  # As its library numbers them. None is every replica.
    absent: list[int] | None  # None if only the others' progress can tell.
    seconds: float
    line: str
    is_aborting: bool = False  # Whether its library is about to abort the process.


@dataclasses.dataclass
class Progress:
    """What a worker's watcher saw last."""

    beat: int  # It changes for as long as the watcher runs.
    library_rank: int | None
    counts: dict[str, int]  # By scope, the last collective that it has begun, where that is known.
    waits: list[Wait]


def progress(pids: Iterable[int]) -> dict[int, Progress]:
    return {
        each["pid"]: Progress(
            each["beat"], each["library_rank"], each["counts"], [Wait(*w) for w in each["waits"]]
        )
        for each in _descriptions(PROGRESS, pids)
    }

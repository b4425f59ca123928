"""How `pjrt-bridge ps` finds launches: each caller keeps a description in a memory file.

It is read through /proc, so only the same user can, and it cannot outlive the caller.
"""

import contextlib
import dataclasses
import json
import os
import time
from typing import Any

from pjrt_bridge._launcher.system import memory_files, proc

_FILE_NAME = "pjrt-bridge-launch"
# Words that may follow "template" in a template's title, before the libraries that it holds.
KEPT, IMPORTING = "kept-warm", "(importing)"


@dataclasses.dataclass
class Rank:
    rank: int
    pid: int
    device: str


class Entry(contextlib.AbstractContextManager["Entry"]):
    def __init__(self) -> None:
        self._file = memory_files.create(_FILE_NAME)
        self._started = time.time()

    def publish(self, command: list[str], restart_count: int, ranks: list[Rank]) -> None:
        description = {
            "pid": os.getpid(),
            "command": command,
            "started": self._started,
            "restart_count": restart_count,
            "workers": [vars(rank) for rank in ranks],
        }
        # Readers take the first line, so the rest of a longer, earlier one does no harm.
        os.pwrite(self._file, json.dumps(description).encode() + b"\n", 0)

    def __exit__(self, *error: object) -> None:
        os.close(self._file)


def launches() -> list[dict[str, Any]]:
    """What this user's callers have published, oldest first."""
    found = []
    for pid in proc.own_processes():
        for path in memory_files.of_process(pid, _FILE_NAME):
            with contextlib.suppress(OSError, ValueError):  # It has just begun, or just ended.
                description = json.loads(path.read_bytes().partition(b"\n")[0])
                if description["pid"] == pid:  # Not a fork of the caller.
                    found.append(description)
    return sorted(found, key=lambda description: description["started"])


def templates() -> dict[int, str]:
    """By pid, what each says of itself in its title."""
    titles = {pid: proc.title(pid) for pid in proc.own_processes()}
    return {
        pid: " ".join(words[2:])
        for pid, words in titles.items()
        if words[:2] == ["pjrt-bridge", "template"]
    }

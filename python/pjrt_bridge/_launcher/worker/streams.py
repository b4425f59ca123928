"""A worker's standard streams."""

import io
import os
import select
import sys
from collections.abc import Callable
from typing import Any, TextIO

from pjrt_bridge._launcher.system import identity

_NAMES = {1: "stdout", 2: "stderr"}


def empty_input() -> None:
    """Empties `sys.stdin`, as multiprocessing does. Descriptor 0 stays open, for a debugger."""
    sys.stdin = open(os.open(os.devnull, os.O_RDONLY), encoding=sys.stdin.encoding, closefd=False)  # noqa: SIM115


class _Whole(io.FileIO):
    """Under `python -u`, a signal that interrupts a long write would lose the rest of it."""

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data).cast("B")
        while rest:
            if (count := super().write(rest)) is None:  # It is non-blocking, and full.
                poller = select.poll()
                poller.register(self, select.POLLOUT)
                poller.poll()
            rest = rest[count:]
        return len(whole)


def write_at_once(shared: set[int]) -> None:
    """So that a killed worker's output is not lost, and no rank writes inside another's line.

    `shared` are those of descriptors 1 and 2 that other workers write to as well.
    """
    for number, name in _NAMES.items():
        stream, file = getattr(sys, f"__{name}__"), _Whole(number, "w", closefd=False)
        file.name = f"<{name}>"
        # In place, since a preloaded library may hold the stream. Where it is shared, each argument
        # of a print() must not be a write of its own.
        stream.__init__(file, stream.encoding, stream.errors, "\n", True, number not in shared)


class _ByReplica:
    """Stands for the stream of whichever replica uses it."""

    def __init__(self, streams: list[TextIO]) -> None:
        self._streams = streams
        self._replica = identity.replica  # Not a global: it is used until Python's very end.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._streams[getattr(self._replica, "index", 0)], name)


def separate_replicas(count: int, hand_over: Callable[[int, list[int]], None]) -> None:
    """Gives every replica but the first its own two pipes, and hands over their reading ends."""
    streams = {name: [getattr(sys, name)] for name in _NAMES.values()}
    for index in range(1, count):
        ends = []
        for each in streams.values():
            read, write = os.pipe()
            ends.append(read)
            options = {"encoding": each[0].encoding, "errors": each[0].errors, "closefd": False}
            each.append(open(write, "w", buffering=1, **options))  # noqa: SIM115
        hand_over(index, ends)
        for end in ends:
            os.close(end)
    for name, each in streams.items():
        setattr(sys, name, _ByReplica(each))

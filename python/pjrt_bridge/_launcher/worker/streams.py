"""A worker's standard streams."""

import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

from pjrt_bridge._launcher.worker import identity

_NAMES = {1: "stdout", 2: "stderr"}


def empty_input() -> None:
    """As in a child of multiprocessing, descriptor 0 stays open, and a debugger can use it."""
    sys.stdin = open(os.open(os.devnull, os.O_RDONLY), encoding=sys.stdin.encoding, closefd=False)  # noqa: SIM115


def write_line_by_line(shared: set[int]) -> None:
    """So that a killed worker's lines are not lost, and no rank writes inside another's line.

    `shared` are those of descriptors 1 and 2 that other workers write to as well.
    """
    for number, name in _NAMES.items():
        # Each argument of a print() would otherwise be a write of its own.
        write_through = False if number in shared else None
        getattr(sys, name).reconfigure(line_buffering=True, write_through=write_through)


class _ByReplica:
    """Stands for the stream of whichever replica uses it."""

    def __init__(self, streams: list[TextIO]) -> None:
        self._streams = streams
        self._replica = identity.replica  # Not a global: it is used until Python's very end.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._streams[getattr(self._replica, "index", 0)], name)


def separate_replicas(count: int, hand_over: Callable[[int, list[int]], None]) -> None:
    """Gives each replica after the first two pipes of its own, and hands over their other ends."""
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

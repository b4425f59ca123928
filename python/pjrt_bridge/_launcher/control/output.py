"""Workers' output on its way to the caller's streams and the log files.

Workers write straight to the caller's descriptors unless their output is tagged, logged or hidden,
or the caller has replaced `sys.stdout` or `sys.stderr`, as a notebook does. Nothing here blocks,
except `close`.
"""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from pjrt_bridge._launcher.control.console import HOLD_SECONDS, Console, Destination, Speaker
from pjrt_bridge._launcher.control.logs import Logs
from pjrt_bridge._launcher.control.settings import Settings
from pjrt_bridge._launcher.control.writer import Writer, say

# How long output waits to learn its replica's rank, before it goes out under the planned one.
_SECONDS_FOR_RANK = 30
_SECONDS_FOR_READER = 0.5


@dataclass
class _Pipe:
    local_rank: int
    number: int  # 1 or 2.
    # The rank, or None while a framework has yet to give it.
    rank: Callable[[bool], int | None]
    speaker: Speaker
    opened_at: float = field(default_factory=time.monotonic)


class Output:
    def __init__(self, settings: Settings, ranks: Iterable[int]) -> None:
        """Opens the logs of `ranks`. Any others are opened when they are first written."""
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        self.is_by_rank = bool(settings.tag_output or settings.log_dir)
        self._settings = settings
        self._destinations = self._choose_destinations()
        self.piped = tuple(self._destinations)
        self._logs = Logs(settings.log_dir, ranks) if settings.log_dir else None
        self._pipes: dict[int, _Pipe] = {}
        self._unnumbered: list[tuple[_Pipe, bytes]] = []
        # The console's, then the logs': a paused reader must not hold up a log.
        self._writers: list[Writer] = []
        self._console: Console | None = None

    def direct(self) -> tuple[int, ...]:
        """Which of descriptors 1 and 2 a worker may write to as the caller's streams now are."""
        if self.is_by_rank or self._settings.shows:
            return ()
        return (1,) * (sys.stdout is sys.__stdout__) + (2,) * (sys.stderr is sys.__stderr__)

    def _choose_destinations(self) -> Mapping[int, Destination]:
        streams = {1: sys.stdout, 2: sys.stderr}
        return {n: Destination(streams[n]) for n in streams if n not in self.direct()}

    def start(self) -> None:
        if self.piped:
            self._writers.append(Writer())
            self._console = Console(self._writers[0])
        if self._logs:
            self._writers.append(Writer())

    def add_pipes(
        self, descriptors: list[int], local_rank: int, rank: Callable[[bool], int | None]
    ) -> None:
        """One replica's. `rank(True)` must give a rank, if only the planned one."""
        for number, descriptor in zip(self.piped, descriptors, strict=True):
            os.set_blocking(descriptor, False)
            speaker = Speaker(self._destinations[number], b"")
            self._pipes[descriptor] = _Pipe(local_rank, number, rank, speaker)

    def tend(self) -> tuple[list[int], float]:
        """Does what is due. Returns the pipes to watch, and the seconds until it is due again."""
        if not self._console:
            return [], float("inf")
        self._deliver_unnumbered(insist=False)
        self._console.release_stale()
        for descriptor, pipe in [*self._pipes.items()]:
            if pipe.speaker.destination.has_no_reader:  # So the worker finds that out too.
                self._close_pipe(descriptor)
        if not all(writer.has_room for writer in self._writers):
            return [], 0.01
        return [*self._pipes], HOLD_SECONDS if self._is_under_way() else float("inf")

    def _is_under_way(self) -> bool:
        """Whether something has been read, and not yet shown."""
        assert self._console
        has_backlog = self._writers[0].backlog or self._writers[-1].backlog
        return bool(self._unnumbered or self._console.is_holding or has_backlog)

    def read(self, descriptor: int) -> bool:
        """Returns whether there may be more to read at once."""
        try:
            data = os.read(descriptor, 65536)
        except BlockingIOError:
            return False
        if not data:
            self._close_pipe(descriptor)
        else:
            self._unnumbered.append((self._pipes[descriptor], data))
            self._deliver_unnumbered(insist=False)
        return bool(data)

    def log(self, rank: int, data: bytes) -> None:
        if self._logs:
            self._writers[1].submit(functools.partial(self._logs.write, rank, data), len(data))

    def drain(self) -> None:
        """For when the workers are gone."""
        for descriptor in [*self._pipes]:
            self._read_all(descriptor)
            if descriptor in self._pipes:
                self._close_pipe(descriptor)
        self._deliver_unnumbered(insist=True)
        if self._console:
            self._console.release_all()

    def _read_all(self, descriptor: int) -> None:
        for _ in range(16):  # As much as a pipe can hold. Another process may keep refilling it.
            if not self.read(descriptor):
                break

    def close(self, is_hurried: Callable[[], bool]) -> None:
        """Waits for all to be written, but once `is_hurried`, only briefly."""
        if self._logs:
            self._writers[1].submit(self._logs.close) if self._writers[1:] else self._logs.close()
        for writer, what in zip(self._writers, ("the reader", "log_dir"), strict=False):
            writer.close()
            while not writer.wait(0.05) and not is_hurried():
                pass
            if not writer.wait(_SECONDS_FOR_READER):
                say(
                    f"{what} has not taken the last {writer.backlog} bytes of the workers' output. "
                    "They are lost if this process ends first."
                )

    def _close_pipe(self, descriptor: int) -> None:
        del self._pipes[descriptor]
        os.close(descriptor)

    def _deliver_unnumbered(self, insist: bool) -> None:
        waiting, self._unnumbered, now = self._unnumbered, [], time.monotonic()
        for pipe, data in waiting:
            rank = pipe.rank(
                insist or not self.is_by_rank or now - pipe.opened_at > _SECONDS_FOR_RANK
            )
            if rank is None:
                self._unnumbered.append((pipe, data))
                continue
            self.log(rank, data)
            if self._settings.tag_output:
                tag = self._settings.tag
                pipe.speaker.tag = os.fsencode(
                    tag(rank, pipe.local_rank) if tag else f"[rank {rank}] "
                )
            shows = self._settings.shows
            if self._console and (shows is None or shows(pipe.local_rank, pipe.number)):
                self._console.show(pipe.speaker, data)

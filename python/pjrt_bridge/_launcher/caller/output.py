"""Workers' output on its way to the caller's streams and the log files.

Workers write straight to the caller's descriptors unless their output is tagged or logged, or the
caller has replaced `sys.stdout` or `sys.stderr`, as a notebook does.
"""

import codecs
import contextlib
import re
import sys
import time
from typing import BinaryIO, TextIO

from pjrt_bridge._errors import InvalidArgumentError
from pjrt_bridge._launcher.caller.settings import Settings

# A line, a frame of a progress bar, or the unfinished rest.
_PIECE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LONGEST_HELD_LINE = 16 << 20
# How long an unfinished line waits for its end, when lines are not tagged.
_HOLD_SECONDS = 0.2


class _Source:
    """One stream of one worker."""

    def __init__(self, stream: TextIO | None, tag: bytes) -> None:
        self.tag = tag
        self.held = bytearray()
        self.held_since = 0.0
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(self, data: bytes) -> None:
        if self._stream is None:
            return
        if buffer := getattr(self._stream, "buffer", None):
            buffer.write(data)
            buffer.flush()
        else:
            self._stream.write(self._decoder.decode(data))
            self._stream.flush()


class Output:
    def __init__(self, ranks: range, settings: Settings) -> None:
        streams = {1: (sys.stdout, sys.__stdout__), 2: (sys.stderr, sys.__stderr__)}
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        self.relayed = tuple(
            number
            for number, (present, original) in streams.items()
            if settings.tag_output or settings.log_dir or present is not original
        )
        self._sources = {
            (local_rank, number): _Source(
                streams[number][0], b"[rank %d] " % rank if settings.tag_output else b""
            )
            for local_rank, rank in enumerate(ranks)
            for number in self.relayed
        }
        self._unfinished: _Source | None = None  # Whose line the cursor is on.
        self._in_bar = False  # Whether that line has been redrawn.
        self._at_line_start = True
        self._logs: list[BinaryIO] = []
        if settings.log_dir:
            try:
                settings.log_dir.mkdir(parents=True, exist_ok=True)
                for rank in ranks:
                    self._logs.append((settings.log_dir / f"rank-{rank}.log").open("ab"))
            except OSError as error:
                self.close()
                raise InvalidArgumentError(
                    f"Cannot write logs in {settings.log_dir}: {error}",
                    "Pass a log_dir that this user can create and write to.",
                ) from None

    def log(self, local_rank: int, data: bytes) -> None:
        if self._logs:
            self._logs[local_rank].write(data)
            self._logs[local_rank].flush()

    def feed(self, local_rank: int, number: int, data: bytes) -> None:
        self.log(local_rank, data)
        source = self._sources[local_rank, number]
        lines, newline, rest = data.rpartition(b"\n")
        if newline:
            source.held += lines + newline
            self._release(source)
        if not source.held:
            source.held_since = time.monotonic()
        source.held += rest
        if b"\r" in rest or source is self._unfinished or len(source.held) > _LONGEST_HELD_LINE:
            self._release(source)

    def release_stale(self) -> float | None:
        """Shows untagged prompts and dots. Returns the seconds until it should be called again."""
        waiting = [source for source in self._sources.values() if source.held and not source.tag]
        for source in waiting:
            if time.monotonic() - source.held_since >= _HOLD_SECONDS:
                self._release(source)
        return _HOLD_SECONDS if waiting else None

    def _release(self, source: _Source) -> None:
        data, source.held = bytes(source.held), bytearray()
        if not data:
            return
        if self._unfinished not in (None, source):
            redraws = data.startswith(b"\r") or data.endswith(b"\r")
            # Bars share a line; anything else begins a new one.
            if not (self._in_bar and redraws):
                self._end_line()
            elif not data.startswith(b"\r") and not self._at_line_start:
                data = b"\r" + data
        shown = []
        for piece in _PIECE.findall(data):
            moves_only = piece == b"\r" or (self._in_bar and not piece.strip(b"\r\n"))
            shown.append(source.tag + piece if self._at_line_start and not moves_only else piece)
            self._at_line_start = piece.endswith((b"\r", b"\n"))
            self._in_bar = piece.endswith(b"\r") or (self._in_bar and not piece.endswith(b"\n"))
        self._unfinished = None if data.endswith(b"\n") else source
        source.write(b"".join(shown))

    def _end_line(self) -> None:
        if self._unfinished:
            self._unfinished.write(b"\n")
        self._unfinished, self._in_bar, self._at_line_start = None, False, True

    def close(self) -> None:
        for log in self._logs:
            log.close()
        for source in self._sources.values():
            self._release(source)
        if self._unfinished and self._unfinished.tag:
            self._end_line()

"""Several workers' streams on one screen: whole lines, tags and progress bars."""

import codecs
import contextvars
import functools
import re
import sys
import time
from typing import TextIO

from pjrt_bridge._launcher.control.writer import Writer, say, write_all

# A line, a frame of a progress bar, or the unfinished rest.
_PIECE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LONGEST_HELD_LINE = 16 << 20
# How long an unfinished line waits for its end, when lines are not tagged.
HOLD_SECONDS = 0.2


class Destination:
    """The caller's `sys.stdout` or `sys.stderr`, as it was when the launch began."""

    def __init__(self, stream: TextIO | None) -> None:
        self.has_no_reader = False
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(self, data: bytes) -> None:
        if self._stream is None:
            return
        try:
            if buffer := getattr(self._stream, "buffer", None):
                write_all(buffer, data)
            else:
                self._stream.write(self._decoder.decode(data))
                self._stream.flush()
        except BrokenPipeError:
            self._stream, self.has_no_reader = None, True
        except Exception as error:
            self._stream = None
            say(f"the workers' output cannot be shown, and the job goes on without it: {error}")


class CallDestination(Destination):
    """For lasting workers: the stream as it was when the present call was made, in that call's
    context, by which a notebook knows the cell. Between calls, the stream as it is now.
    """

    def __init__(self, name: str) -> None:
        super().__init__(None)
        self.call: tuple[TextIO | None, contextvars.Context] | None = None
        self._name = name
        self._latest: TextIO | None = None

    def write(self, data: bytes) -> None:
        stream, context = self.call or (getattr(sys, self._name), contextvars.Context())
        if stream is not self._latest:
            self._stream = self._latest = stream
        context.run(super().write, data)


class Speaker:
    """One stream of one replica."""

    def __init__(self, destination: Destination, tag: bytes) -> None:
        self.destination = destination
        self.tag = tag
        self.held = bytearray()
        self.held_since = 0.0


class Console:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._holding: dict[Speaker, None] = {}
        self._unfinished: Speaker | None = None  # Whose line the cursor is on.
        self._in_bar = False  # Whether that line has been redrawn.
        self._at_line_start = True

    @property
    def is_holding(self) -> bool:
        return bool(self._holding)

    def show(self, speaker: Speaker, data: bytes) -> None:
        lines, newline, rest = data.rpartition(b"\n")
        if newline:
            speaker.held += lines + newline
            self._release(speaker)
        if not speaker.held:
            speaker.held_since = time.monotonic()
        speaker.held += rest
        if rest:
            self._holding[speaker] = None
        if b"\r" in rest or speaker is self._unfinished or len(speaker.held) > _LONGEST_HELD_LINE:
            self._release(speaker)

    def release_stale(self) -> None:
        """Shows untagged prompts and dots."""
        for speaker in [*self._holding]:
            if not speaker.tag and time.monotonic() - speaker.held_since >= HOLD_SECONDS:
                self._release(speaker)

    def release_all(self) -> None:
        for speaker in [*self._holding]:
            self._release(speaker)
        if self._unfinished and self._unfinished.tag:
            self._end_line()

    def _release(self, speaker: Speaker) -> None:
        data, speaker.held = bytes(speaker.held), bytearray()
        self._holding.pop(speaker, None)
        if not data:
            return
        if self._unfinished not in (None, speaker):
            redraws = data.startswith(b"\r") or data.endswith(b"\r")
            # Bars share a line; anything else begins a new one.
            if not (self._in_bar and redraws):
                self._end_line()
            elif not data.startswith(b"\r") and not self._at_line_start:
                data = b"\r" + data
        shown = []
        for piece in _PIECE.findall(data):
            moves_only = piece == b"\r" or (self._in_bar and not piece.strip(b"\r\n"))
            shown.append(speaker.tag + piece if self._at_line_start and not moves_only else piece)
            self._at_line_start = piece.endswith((b"\r", b"\n"))
            self._in_bar = piece.endswith(b"\r") or (self._in_bar and not piece.endswith(b"\n"))
        self._unfinished = None if data.endswith(b"\n") else speaker
        self._write(speaker, b"".join(shown))

    def _end_line(self) -> None:
        if self._unfinished:
            self._write(self._unfinished, b"\n")
        self._unfinished, self._in_bar, self._at_line_start = None, False, True

    def _write(self, speaker: Speaker, data: bytes) -> None:
        self._writer.submit(functools.partial(speaker.destination.write, data), len(data))

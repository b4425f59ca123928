"""A way back from an import that turns out to be unsafe, since no import can be undone.

Before it imports, the template forks a spare, which waits. If the import is safe, the spare is
killed. If not, or if the template dies of it, the spare goes on as the template, from where it was
forked. So the libraries that were imported earlier are not imported twice. The template's pid then
changes, but its session and process group do not.
"""

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn

from pjrt_bridge._launcher.system import proc, processes
from pjrt_bridge._launcher.wire.channel import Channel

_POLL_SECONDS = 0.05
# Cheap imports share a spare, and are done again after a failure. A spare's cost grows with the
# template, which must copy each page that it then writes to. This keeps it under a tenth.
_SECONDS_PER_BYTE = 2.5 / 1e9


@dataclass
class Failure:
    step: str
    reason: str | None  # None if the import was only abandoned.
    imported: tuple[str, ...] = ()  # The packages that it had got as far as.


@dataclass
class _Begun:
    step: str
    give_up_at: float


class Spare:
    """The template's hold on its spare, which abandons the import once `is_unwanted()`."""

    def __init__(self, is_unwanted: Callable[[], bool]) -> None:
        self.pid = 0
        self._is_unwanted = is_unwanted
        self._channel: Channel | None = None
        self._forked_at = 0.0

    def renew(self, is_risky: bool) -> Failure | None:
        """Before an import. Forks if there is no spare, or only an old one for a risky import.

        Returns None at once. It may return again, in the spare, with what went wrong since.
        """
        if self._channel and not (is_risky and self._is_old()):
            return None
        template = os.getpid()
        with self.dismissing():
            ours, theirs = Channel.pair()
            pid = os.fork()
        if pid:
            theirs.close()
            self.pid, self._channel = pid, ours
            self._forked_at = time.monotonic()
            return None
        ours.close()
        with contextlib.closing(theirs):
            failure = self._wait(theirs, template)
        if os.getppid() == template:
            started = proc.descendants(spared=[os.getpid()], of=template)
            processes.send_signal([template, *started], signal.SIGKILL)
        while os.getppid() == template:
            time.sleep(0.001)
        processes.adopt_orphans()
        return failure

    def _is_old(self) -> bool:
        return time.monotonic() - self._forked_at > proc.resident_bytes() * _SECONDS_PER_BYTE

    def _wait(self, channel: Channel, template: int) -> Failure:
        begun = _Begun("", math.inf)
        while True:
            if channel.wait(_POLL_SECONDS):
                message, _ = channel.receive()
                if isinstance(message, _Begun):
                    begun = message
                    continue
                if isinstance(message, Failure):
                    return message
            elif self._is_unwanted():
                return Failure(begun.step, None)
            elif time.monotonic() > begun.give_up_at:
                return Failure(begun.step, "it took too long")
            elif os.getppid() == template:
                continue
            return Failure(begun.step, "the interpreter died")

    def announce(self, step: str, seconds: float) -> None:
        assert self._channel
        self._channel.send(_Begun(step, time.monotonic() + seconds))

    def hand_over(self, failure: Failure) -> NoReturn:
        assert self._channel
        self._channel.send(failure)
        self._channel.wait(None)  # The spare kills this process, with whatever it has started.
        os._exit(1)

    @contextlib.contextmanager
    def dismissing(self) -> Iterator[None]:
        """The block runs while the kernel frees the spare's memory."""
        pid, channel = self.pid, self._channel
        self.pid, self._channel = 0, None
        if channel:
            os.kill(pid, signal.SIGKILL)
            channel.close()
        yield
        if channel:
            # An import may have reaped all children, and a new spare has none.
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)

"""Writing that may block, kept off the thread that supervises a launch."""

import contextlib
import functools
import io
import logging
import os
import queue
import select
import threading
from collections.abc import Callable
from typing import Any

# Past this, workers' pipes are left unread, so that they wait for the reader as any program would.
_BACKLOG_BYTES = 1 << 20
_SECONDS_TO_SAY = 0.2


def say(message: str, level: int = logging.WARNING) -> None:
    """Logs a line from another thread, and waits only briefly for it, since standard error may be
    a pipe that nobody reads.
    """
    log = functools.partial(logging.getLogger("pjrt_bridge").log, level, "pjrt-bridge: %s", message)
    in_background(log, _SECONDS_TO_SAY)


def in_background(work: Callable[[], None], seconds: float = 0) -> None:
    """Runs `work` on a thread, and waits up to `seconds`. If no thread can start, runs it here."""
    thread = threading.Thread(target=work, daemon=True)
    try:
        thread.start()
    except RuntimeError:  # Python is exiting, or the host has no room for a thread.
        work()
    else:
        thread.join(seconds)


class Writer:
    """Does writes in order, on a thread of its own. One thread at a time gives them.

    None may raise.
    """

    def __init__(self) -> None:
        self._writes: queue.SimpleQueue[tuple[Callable[[], None], int] | None] = queue.SimpleQueue()
        self._given = self._done = 0  # Bytes. Each is changed by one thread.
        thread = threading.Thread(target=self._work, name="pjrt-bridge output", daemon=True)
        self._thread: threading.Thread | None = None
        # Python 3.12 starts none in an exit handler, where a pool may still have trials to run.
        with contextlib.suppress(RuntimeError):
            thread.start()
            self._thread = thread
        self._has_thread = self._thread is not None

    @property
    def backlog(self) -> int:
        return self._given - self._done

    @property
    def has_room(self) -> bool:
        return self.backlog < _BACKLOG_BYTES

    def submit(self, write: Callable[[], None], size: int = 0) -> None:
        if not self._has_thread:
            return write()
        self._given += size
        return self._writes.put((write, size))

    def marker(self) -> threading.Lock:
        """A lock that is released once all that has been given so far is written."""
        lock = threading.Lock()
        lock.acquire()
        self.submit(lock.release)
        return lock

    def close(self) -> None:
        """The thread ends when it has done the rest."""
        self._writes.put(None)

    def wait(self, seconds: float) -> bool:
        if self._thread:
            self._thread.join(seconds)
            self._thread = self._thread if self._thread.is_alive() else None  # See `Launch.wait`.
        return self._thread is None

    def _work(self) -> None:
        for write, size in iter(self._writes.get, None):
            write()
            self._done += size


def write_all(file: Any, data: bytes) -> None:
    """To a binary file. A real one is written by its descriptor: a thread that blocks while it
    holds the lock of `sys.stdout` would make Python abort at its exit.
    """
    if type(getattr(file, "raw", file)) is not io.FileIO:
        file.write(data)
        file.flush()
        return
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(file.fileno(), rest) :]
        except BlockingIOError:
            poller = select.poll()
            poller.register(file, select.POLLOUT)
            poller.poll()

"""The output of lasting workers, which belongs to the call that made it."""

import contextvars
import select
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TextIO

from pjrt_bridge._launcher.control.console import CallDestination, Destination
from pjrt_bridge._launcher.control.output import Output
from pjrt_bridge._launcher.control.settings import Settings


class CallOutput(Output):
    """Both streams always have pipes, since the caller may replace its own at any time. The thread
    that makes a call reads them too, so that a call that prints nothing waits for no other thread.
    """

    def __init__(self, settings: Settings, ranks: Iterable[int]) -> None:
        self._out, self._err = CallDestination("stdout"), CallDestination("stderr")
        self._lock = threading.RLock()
        self._poller = select.poll()
        super().__init__(settings, ranks)

    def _choose_destinations(self) -> Mapping[int, Destination]:
        return {1: self._out, 2: self._err}

    def begin_call(
        self, stdout: TextIO | None, stderr: TextIO | None, context: contextvars.Context
    ) -> None:
        self._out.call, self._err.call = (stdout, context), (stderr, context)

    def end_call(self, give_up: Callable[[], bool]) -> None:
        """Waits until all that the workers have written is shown."""
        with self._lock:
            ready = self._poller.poll(0)
            if is_due := bool(ready) or self._is_under_way():
                for descriptor, _ in ready:
                    self._read_all(descriptor)
                assert self._console
                self._console.release_all()
                shown = [writer.marker() for writer in self._writers]
        if is_due:
            for marker in shown:
                while not marker.acquire(timeout=0.05) and not give_up():
                    pass
        self._out.call = self._err.call = None

    def add_pipes(
        self, descriptors: list[int], local_rank: int, rank: Callable[[bool], int | None]
    ) -> None:
        with self._lock:
            super().add_pipes(descriptors, local_rank, rank)
            for descriptor in descriptors:
                self._poller.register(descriptor, select.POLLIN)

    def tend(self) -> tuple[list[int], float]:
        with self._lock:
            return super().tend()

    def read(self, descriptor: int) -> bool:
        with self._lock:
            return descriptor in self._pipes and super().read(descriptor)

    def drain(self) -> None:
        with self._lock:
            super().drain()

    def _close_pipe(self, descriptor: int) -> None:
        self._poller.unregister(descriptor)
        super()._close_pipe(descriptor)

"""`start` in a job that another launcher made: the function runs on a thread of this process."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from pjrt_bridge import native
from pjrt_bridge._errors import FailedPreconditionError
from pjrt_bridge._launcher.api.launch import Succeeded
from pjrt_bridge._launcher.control.requests import Stop


class InPlace:
    def __init__(self, call: Callable[[], list[Any]]) -> None:
        self._call = call
        self._thread: int | None = None

    def run(self) -> Callable[[], list[Any]]:
        self._thread = threading.get_ident()
        try:
            return Succeeded(list, self._call())
        finally:
            self._thread = None

    def abandon(self) -> None:
        pass

    def stop(self, manner: Stop) -> None:
        raise FailedPreconditionError(
            f"Cannot stop the function: it runs in this process, since another launcher "
            f"({native.placement().source}) started the job.",
            "Stop the job through that launcher, or pass the function an event to watch.",
        )

    def pids(self) -> list[int]:
        return [os.getpid()]

    def stacks(self) -> str:
        if frame := sys._current_frames().get(self._thread or 0):
            return f"Rank {native.global_ordinal()}:\n{''.join(traceback.format_stack(frame))}"
        return "No worker is running."

"""Keeping a lasting worker in step with what its caller changes between calls."""

import importlib
import os
import sys
import threading

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher.wire.calls import Surroundings


class Follower:
    def __init__(self, callers_streams: dict[int, int], callers_path: list[str]) -> None:
        """Descriptors 1 and 2 must be the pipes to the caller."""
        self._callers_streams = callers_streams
        self._pipes = {number: os.dup(number) for number in callers_streams}
        self._direct: set[int] = set()
        self._callers_path = {*callers_path}  # Every entry that the caller's path has had.
        self._reloads: dict[str, int] = {}
        self._settings: object = ...  # None is a setting.
        self._lock = threading.Lock()  # Each replica's thread is sent the same changes.

    def direct_output(self, numbers: tuple[int, ...]) -> None:
        for number in self._direct ^ {*numbers}:
            os.dup2((self._callers_streams if number in numbers else self._pipes)[number], number)
        self._direct = {*numbers}

    def follow(self, caller: Surroundings) -> None:
        with self._lock:
            self.direct_output(caller.direct)
            for position, directory in enumerate(caller.sys_path):
                if directory not in self._callers_path:
                    sys.path.insert(position, directory)
            self._callers_path.update(caller.sys_path)
            importlib.invalidate_caches()
            for name, count in caller.reloads.items():
                if self._reloads.get(name) != count:
                    if name in sys.modules:
                        importlib.reload(sys.modules[name])
                    self._reloads[name] = count

    def apply_settings(self, settings: object) -> None:
        """After the call has been unpickled, which may import libraries that warn."""
        with self._lock:
            if settings != self._settings:
                _frameworks.apply_call_settings(settings)
                self._settings = settings

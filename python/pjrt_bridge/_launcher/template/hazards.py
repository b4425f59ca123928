"""What an import may leave in a process that its forks could not share, or would lose."""

import gc
import os
import shutil
import signal
import sys
import types
from collections.abc import Callable
from typing import Any

from pjrt_bridge import _frameworks, native
from pjrt_bridge._launcher import imports
from pjrt_bridge._launcher.system import proc

EVENTS = ("tempfile.mkdtemp", "tempfile.mkstemp")
_SHAREABLE = ("/dev/null", "/dev/urandom", "/dev/random")


def in_this_process() -> str | None:
    if proc.other_threads_names() - _frameworks.FORKABLE_THREADS:
        return "a thread was started"
    if driver := native._open_driver():
        return f"{driver} was opened"
    return None


def _handlers() -> list[object]:
    return [signal.getsignal(number) for number in range(1, signal.SIGRTMIN)]


def _streams() -> list[object]:
    return [sys.stdin, sys.stdout, sys.stderr]


class Watch:
    """Follows one import. Its owner passes on the audit events that are in EVENTS.

    `may_keep_things` says whether the running code may leave temporary files and finalizers.
    """

    def __init__(self, may_keep_things: Callable[[], bool]) -> None:
        self._may_keep_things = may_keep_things
        self._files, self._handlers, self._streams = proc.open_files(), _handlers(), _streams()
        self._directory = os.stat(".")
        self._temporary: list[str] = []

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._may_keep_things():
            self._temporary.append(arguments[0])

    def finish(self) -> str | None:
        """What the import did that makes it unsafe."""
        if leftovers := [*filter(os.path.exists, self._temporary)]:
            for path in leftovers:
                shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)
            return "a temporary file was made, which all workers would share"
        if hazard := in_this_process():
            return hazard
        if files := {file for _, file in proc.open_files() - self._files if file not in _SHAREABLE}:
            return f"{min(files)} was left open"
        if _handlers() != self._handlers:
            return "a signal handler was set"
        if _streams() != self._streams:
            return "a standard stream was replaced"
        if not os.path.samestat(os.stat("."), self._directory):
            return "the working directory was changed"
        if not self._may_keep_things() and _finalizable() and (kind := _finalizable(collect=True)):
            return f"a {kind.__name__} was made, whose __del__ no worker would run"
        return None


def _finalizable(collect: bool = False) -> type | None:
    """The class of a new object that has work to do at the exit. Older objects are frozen."""
    if collect:
        gc.collect()
    for kind in set(map(type, gc.get_objects())):
        method = getattr(kind, "__del__", None)
        if isinstance(method, types.FunctionType) and not _is_known(method.__module__ or ""):
            return kind
    return None


def _is_known(module: str) -> bool:
    return imports.is_standard(module) or _frameworks.describes(module)

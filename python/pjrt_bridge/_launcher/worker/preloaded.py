"""Living with libraries that were imported before this worker began.

A setting that comes too late for one of them gets a warning. The first worker also tells the
template which libraries it had to import itself, for later launches.
"""

import contextlib
import functools
import multiprocessing.process
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pjrt_bridge import _frameworks, native
from pjrt_bridge._launcher import imports
from pjrt_bridge._launcher.wire.lessons import Lessons
from pjrt_bridge._launcher.wire.messages import LaunchOrder


@dataclass
class Bequest:
    """`readers`, `scanners` and `packages` leave out what the job imports in its first lines, since
    a later setting would be too late for those in any process.
    """

    readers: dict[str, str]  # By variable, a preload that has read it.
    scanners: dict[str, str]  # The same, by a prefix of variables.
    packages: set[str]
    added_to_path: tuple[list[str], list[str]]  # By the preloads, at its start and at its end.
    printed: dict[int, bytes]  # By the preloads, to descriptors 1 and 2.
    lessons: Lessons | None


_bequest: Bequest | None = None


def bequeath(bequest: Bequest) -> None:
    """In a keeper, for the workers that it forks."""
    global _bequest
    _bequest = bequest


class Preloaded:
    """Made in a worker before any of the user's code. In a fresh interpreter it does nothing."""

    def __init__(self, launch: LaunchOrder, local_rank: int) -> None:
        self._launch, self._bequest, self._pid = launch, _bequest, os.getpid()
        if not _bequest:
            return
        self._lessons = _bequest.lessons if local_rank == 0 else None
        self._path = imports.SearchPath(launch.sys_path)
        self._is_library = functools.cache(lambda name: _search_path().is_library(name))
        sys.path[:] = [*_bequest.added_to_path[0], *sys.path, *_bequest.added_to_path[1]]
        self._path_at_start, self._variables_at_start = [*sys.path], dict(os.environ)
        with contextlib.suppress(OSError):
            multiprocessing.process.ORIGINAL_DIR = os.getcwd()  # type: ignore[attr-defined]
        for number, text in _bequest.printed.items():
            with contextlib.suppress(OSError):
                os.write(number, text) if text else None
        native._listen_to_audit(["os.putenv", "os.unsetenv"], self._note_change)
        if self._lessons:
            sys.meta_path.insert(0, imports.Watcher(self._note_import))

    def _note_change(self, event: str, arguments: tuple[Any, ...]) -> None:
        assert self._bequest
        name = os.fsdecode(arguments[0])
        value = os.fsdecode(arguments[1]) if event == "os.putenv" else None
        if os.getpid() != self._pid or value == self._variables_at_start.get(name):
            return
        if name in self._launch.foreseen and value == self._launch.foreseen[name]:
            return
        setter = next(imports.callers())[0]
        if _frameworks.describes(setter) or imports.package_of(setter) == imports.OURS:
            return  # They know when their own variables are read.
        if self._lessons:
            self._lessons.note_change(name)
        scanners = self._bequest.scanners.items()
        scanner = next((step for prefix, step in scanners if name.startswith(prefix)), None)
        if reader := self._bequest.readers.get(name, scanner):
            self._warn(
                name,
                f"the job has changed {name}, but {reader} was preloaded and has already read it. "
                "If the change is meant for that import, set the variable before the launch",
            )

    def _note_import(self, module: str, is_import: bool) -> None:
        assert self._lessons
        owner = imports.package_of(module)
        if not is_import or os.getpid() != self._pid or not self._is_library(owner):
            return
        for caller, frame in imports.callers():
            package = imports.package_of(caller)
            is_installed = self._path.is_installed(frame.f_code.co_filename)
            if package == imports.OURS or not (is_installed or _frameworks.describes(package)):
                break
            owner = package
        self._lessons.note_import(module, owner)

    def check_path(self) -> None:
        """After the job's work."""
        if not self._bequest or sys.path == self._path_at_start:
            return
        for package in sorted(self._bequest.packages):
            wanted = _search_path().locate(package)
            if wanted and wanted != imports.SearchPath(self._path_at_start).locate(package):
                self._warn(
                    package,
                    f"the job has changed sys.path, which now leads to {wanted[0]}, but another "
                    f"{package} was preloaded. Set PYTHONPATH before the launch",
                )

    def _warn(self, subject: str, text: str) -> None:
        """Once for all workers."""
        marker = Path(self._launch.directory, f"warned-{subject.replace('/', '')[:200]}")
        try:
            marker.touch(exist_ok=False)
        except OSError as error:
            if isinstance(error, FileExistsError):
                return
        print(f"pjrt-bridge: {text}, or use preload=False (`--preload none`).", file=sys.stderr)


def _search_path() -> imports.SearchPath:
    return imports.SearchPath([os.path.abspath(each) for each in sys.path if isinstance(each, str)])

"""What the template's imports have depended on, and so whether it can serve a launch."""

import contextlib
import os
import re
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from pjrt_bridge import native
from pjrt_bridge._frameworks.framework import ARGUMENTS, DIRECTORY
from pjrt_bridge._frameworks.thread_pools import POOL_VARIABLES
from pjrt_bridge._launcher import imports
from pjrt_bridge._launcher.system import confinement, libc, proc
from pjrt_bridge._launcher.template import reads
from pjrt_bridge._launcher.wire.messages import Needs

# Read where we cannot see it: by the loader and inside libc, or by runtimes that walk `environ`.
_UNSEEN_NAMES = ("LANG", "LANGUAGE", "LOCPATH", "GCONV_PATH", "NLSPATH", "TZ", "TZDIR", "HOME")
_UNSEEN_PREFIXES = (
    *("LD_", "GLIBC_", "MALLOC_", "LC_", "PYTHON"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "ASAN_", "TSAN_", "GODEBUG", "GOMAXPROCS", "GOGC"),
)


def _stamp(file: str, directory: int | None = None) -> object:
    """Changes when the file does. A relative path starts from `directory`."""
    try:
        status = os.stat(file, dir_fd=directory)
    except (OSError, ValueError):
        return None
    if stat.S_ISDIR(status.st_mode) and not file.endswith("/"):
        return "a directory"  # What is in it counts only if the path ends with a slash.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _directory(descriptor: int) -> tuple[int, str]:
    return os.fstat(descriptor).st_ino, proc.path_of(descriptor)


def _file_of(module: object) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


class Dependencies:
    """Made before the first import, with the first launch's needs."""

    def __init__(self, needs: Needs, directory: int) -> None:
        self.path = imports.SearchPath(needs.sys_path)
        self.looked_for: set[str] = set()  # Packages, whether or not they were imported.
        self.attempted: set[str] = set()  # Modules whose import began, though it may have failed.
        self.added_to_path: tuple[list[str], list[str]] = [], []  # At its start, and at its end.
        # For each variable, and each prefix, the steps that read it. A worker warns from these.
        self.readers: dict[str, set[str]] = {}
        self.scanners: dict[str, set[str]] = {}
        self._needs, self._directory = needs, _directory(directory)
        self._given = dict(needs.environment)  # What `os.environ` was before imports changed it.
        self._variables = {*_UNSEEN_NAMES, *self._named_by_start_up_hooks()}
        self._prefixes = {*_UNSEEN_PREFIXES}
        self._read_by_python: set[str] = set()
        self._stamps = {directory: _stamp(directory) for directory in self.path.installed}
        self._relative_stamps: dict[str, object] = {}
        self._shadows: dict[str, str] = {}
        self._confinement: object = None
        if (at_start := libc.stop_getenv_log()) is None:
            self._prefixes.add(reads.EVERYTHING)
        self._variables |= at_start or set()

    def _named_by_start_up_hooks(self) -> set[str]:
        """They ran before anything could watch them, so any name in their text counts."""
        files = [
            directory + name
            for directory in self.path.installed
            for name in imports.entries(directory)
            if name.endswith(".pth")
        ]
        files += filter(
            None, (_file_of(sys.modules.get(f"{x}customize")) for x in ("site", "user"))
        )
        names = set()
        for file in files:
            with contextlib.suppress(OSError):
                names.update(re.findall(rb"""["']([A-Z]\w+)["']""", Path(file).read_bytes()))
        return {*map(os.fsdecode, names)}

    def add(self, step: str, found: reads.Reads) -> None:
        read = found.variables | found.by_native_code
        self._variables |= read | found.written
        self._read_by_python |= found.variables
        self._prefixes |= found.prefixes
        for name in read | found.harmless:
            self.readers.setdefault(name, set()).add(step)
        for prefix in found.prefixes:
            self.scanners.setdefault(prefix, set()).add(step)
        self.add_files(file.rstrip("/") for file in found.files)

    def add_files(self, files: Iterable[str]) -> None:
        for file in files:
            stamps = self._stamps if file.startswith("/") else self._relative_stamps
            if file not in stamps:
                stamps[file] = _stamp(file)

    def settle(self) -> None:
        """After a round of imports."""
        self.add_files(filter(None, map(_file_of, [*sys.modules.values()])))
        self.add_files(os.fsdecode(file) for file in native._loaded_libraries() if b"/" in file)
        self.looked_for.update(map(imports.package_of, [*sys.modules]))
        self._shadows = self._own_modules(self.path)
        self._confinement = confinement.of_this_thread()
        given = self.path.directories
        first = next((index for index, entry in enumerate(sys.path) if entry in given), 0)
        before, after = sys.path[:first], sys.path[first:]
        self.added_to_path = before, [entry for entry in after if entry not in given]

    def _own_modules(self, path: imports.SearchPath) -> dict[str, str]:
        """The files of the user's that have the name of a package that was looked for."""
        own = (directory for directory in path.directories if not path.is_installed(directory))
        names = {name.partition(".")[0] for each in own for name in imports.entries(each)}
        found = {name: path.locate(name) for name in names & self.looked_for - {"__main__"}}
        return {
            name: file
            for name, files in found.items()
            for file in files
            if os.path.isfile(file) and not path.is_installed(file)
        }

    def outdated(self) -> str | None:
        """What has changed, so that no launch can be served."""
        if self._confinement != confinement.of_this_thread():
            return "its limits have changed"
        stamps = self._stamps.items()
        return next(
            (f"{file} has changed" for file, stamp in stamps if _stamp(file) != stamp), None
        )

    def difference(self, needs: Needs, directory: int) -> str | None:
        """What the imports depended on that is otherwise for this launch."""
        for name in self._changed(needs):
            # The caller may have imported the same library, and so made the same change.
            is_same = needs.environment.get(name) == os.environ.get(name)
            if not is_same and self._depends_on(name):
                return f"{name} differs"
        if names := set_after_fork(needs, self._read_by_python, self._variables):
            return f"{min(names)} differs"
        if DIRECTORY in self._variables and _directory(directory) != self._directory:
            return "the working directory differs"
        for file, stamp in self._relative_stamps.items():
            if _stamp(file, directory) != stamp:
                return f"{file} differs"
        if ARGUMENTS in self._variables and needs.argv != self._needs.argv:
            return "the command line differs"
        path = imports.SearchPath(needs.sys_path)
        if path.installed != self.path.installed or self._own_modules(path) != self._shadows:
            return "sys.path leads to other modules"
        return None

    def _changed(self, needs: Needs) -> set[str]:
        return {name for name, _ in needs.environment.items() ^ self._given.items()}

    def _depends_on(self, name: str) -> bool:
        return name in self._variables or name.startswith(tuple(self._prefixes))

    def adopt(self, needs: Needs, directory: int) -> None:
        """Makes this process's surroundings those of a launch that has no `difference`."""
        for name in self._changed(needs):
            if (value := needs.environment.get(name)) == os.environ.get(name):
                continue
            if value is None:
                del os.environ[name], self._given[name]
            else:
                os.environ[name] = self._given[name] = value
        os.fchdir(directory)
        self._needs, self._directory = needs, _directory(directory)
        self.path = imports.SearchPath(needs.sys_path)
        before, after = self.added_to_path
        sys.path[:] = [*before, *needs.sys_path, *after]
        sys.argv[:] = needs.argv


def set_after_fork(needs: Needs, read_by_python: set[str], read: set[str]) -> frozenset[str]:
    """Those of the variables that were read whose values in a worker will be others.

    Native code may read the sizes of thread pools, since a worker resizes those.
    """
    return needs.varying & (read_by_python | (read - {*POOL_VARIABLES}))

"""What the template's start and its imports have depended on, apart from each step's variables."""

import os
import sys
from collections.abc import Iterable

from pjrt_bridge import native
from pjrt_bridge._frameworks.framework import ARGUMENTS, DIRECTORY
from pjrt_bridge._launcher.system import confinement, imports, libc, proc
from pjrt_bridge._launcher.template import reads, start_up
from pjrt_bridge._launcher.wire.forecast import Event
from pjrt_bridge._launcher.wire.messages import Needs
from pjrt_bridge._launcher.wire.steps import Step

# Read at the start where we cannot see it: by the loader, inside libc, or by a start-up hook.
_UNSEEN_NAMES = ("LANG", "LANGUAGE", "LOCPATH", "GCONV_PATH", "NLSPATH", "TZ", "TZDIR", "HOME")
_UNSEEN_PREFIXES = (
    *("LD_", "GLIBC_", "MALLOC_", "LC_", "PYTHON", "ASAN_", "TSAN_", "SETUPTOOLS_"),
    *start_up.VARIABLE_PREFIXES,
)


def _directory(descriptor: int) -> tuple[int, str]:
    return os.fstat(descriptor).st_ino, proc.path_of(descriptor)


def _file_of(module: object) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


class Dependencies:
    """Made before the first import, with the first launch's needs."""

    def __init__(self, needs: Needs, directory: int) -> None:
        self.recipe, self.path = needs.recipe, imports.SearchPath(needs.sys_path)
        self.looked_for: set[str] = set()  # Packages, whether or not they were imported.
        self.added_to_path: tuple[list[str], list[str]] = [], []  # At its start, and at its end.
        self._argv, self._directory = needs.argv, _directory(directory)
        self._surroundings: set[str] = set()
        self._stamps, self._relative_stamps = native._FileStamps(), native._FileStamps()
        self._shadows: dict[str, str] = {}
        self._confinement: object = None
        self.add_files(self.path.installed)
        self.add_files(f"{each}/sitecustomize.py" for each in needs.sys_path[1:])
        read = libc.stop_getenv_log()
        prefixes = (reads.EVERYTHING,) if read is None else _UNSEEN_PREFIXES
        self._start = Step(
            "", read={n: set() for n in (*_UNSEEN_NAMES, *(read or ()))}, prefixes=prefixes
        )
        self._start.seen = self._start.values_in(needs.environment)
        self._set_by_job = self._settings_of(needs)

    def _settings_of(self, needs: Needs) -> list[Event]:
        """The variables that the job sets first and that libc may have cached, such as TZ."""
        events = needs.forecast.events
        return [each for each in events if each.value and self._start.depends_on(each.name)]

    def add(self, step: Step, found: reads.Reads) -> None:
        self.looked_for |= step.looked_for
        self._surroundings |= found.surroundings
        self.add_files(file.rstrip("/") for file in found.files)

    def add_files(self, files: Iterable[str]) -> None:
        for file in files:
            (self._stamps if file.startswith("/") else self._relative_stamps).add(file)

    def add_modules(self, names: Iterable[str]) -> None:
        """Watches the files of modules that were only tried, since the verdict depends on them."""
        self.add_files(file for name in names for file in self.path.locate(name.partition(":")[0]))

    def settle(self) -> None:
        """After a round of imports, notes their files, the process's limits and its `sys.path`."""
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
        file = self._stamps.find_changed()
        return file and f"{file} has changed"

    def difference(self, needs: Needs, directory: int) -> str | None:
        """Something that the imports depended on and that differs for this launch, if any."""
        for name in self._start.differing(needs.environment):
            return f"{name} differs"
        if self._settings_of(needs) != self._set_by_job:
            return "the job sets other variables of the C library's"
        if DIRECTORY in self._surroundings and _directory(directory) != self._directory:
            return "the working directory differs"
        if file := self._relative_stamps.find_changed(directory):
            return f"{file} differs"
        if ARGUMENTS in self._surroundings and needs.argv != self._argv:
            return "the command line differs"
        path = imports.SearchPath(needs.sys_path)
        if path.installed != self.path.installed or self._own_modules(path) != self._shadows:
            return "sys.path leads to other modules"
        return None

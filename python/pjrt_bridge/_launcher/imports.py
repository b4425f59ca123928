"""Telling installed libraries from the user's own code, and seeing imports as they happen."""

import functools
import importlib.machinery
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType

from pjrt_bridge import _frameworks

OURS = "pjrt_bridge"
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def package_of(name: str) -> str:
    """Of a module, or of a name in one, which is written `module:name`."""
    return name.partition(":")[0].partition(".")[0]


def is_standard(name: str) -> bool:
    return package_of(name) in sys.stdlib_module_names


def entries(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []


class SearchPath:
    """A launch's `sys.path`. An editable install is the user's own code, since it lies outside."""

    def __init__(self, directories: list[str]) -> None:
        self.directories = directories

    @functools.cached_property
    def installed(self) -> tuple[str, ...]:
        """The directories that an installer has filled. Each ends with a slash."""
        return tuple(
            os.path.join(directory, "")
            for index, directory in enumerate(self.directories)
            if directory.startswith(_STANDARD_LIBRARY)
            or {"site-packages", "dist-packages"} & {*directory.split("/")}
            # As `pip install --target` leaves it. The first is the script's own.
            or (index and any(name.endswith(".dist-info") for name in entries(directory)))
        )

    def is_installed(self, file: str) -> bool:
        return os.path.join(file, "").startswith(self.installed)

    def locate(self, module: str) -> list[str]:
        """The files that importing it runs, its packages' first, found without running any.

        A namespace package is given as its directory. The list stops short at a missing part.
        """
        files, directories = [], self.directories
        for part in module.split("."):
            spec = importlib.machinery.PathFinder.find_spec(part, directories)
            if spec is None:
                break
            # Not the spec's own locations: for a namespace package they need its parent imported.
            directories = [os.path.join(directory, part) for directory in directories]
            directories = [*filter(os.path.isdir, directories)]
            files += [spec.origin] if spec.origin else directories[:1]
            if spec.origin and spec.submodule_search_locations is None:
                break
        return files

    def is_library(self, package: str) -> bool:
        """Whether it may be preloaded unasked. A framework may, wherever it is."""
        files = self.locate(package)
        if not files or package == OURS:
            return package in sys.builtin_module_names
        is_framework = _frameworks.describes(package) and files[0].endswith("/__init__.py")
        return is_framework or self.is_installed(files[0])


class Watcher:
    """First in `sys.meta_path`, it reports each module that is looked for, and finds none.

    `report` is also told whether the module is being imported, or only asked about.
    """

    def __init__(self, report: Callable[[str, bool], None]) -> None:
        self._report = report

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        asker = sys._getframe(1).f_back
        self._report(name, bool(asker and "importlib._bootstrap" in asker.f_code.co_filename))


def callers() -> Iterator[tuple[str, FrameType]]:
    """This thread's frames and their modules, innermost first.

    The standard library's and the launcher's are left out, since they act for others.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if not is_standard(module) and not module.startswith((f"{OURS}._", "cloudpickle.")):
            yield module, frame
        frame = frame.f_back

"""Telling installed libraries from the user's own code, and seeing imports as they happen."""

import contextlib
import functools
import importlib.machinery
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

OURS = "pjrt_bridge"
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def package_of(name: str) -> str:
    """Of a module, or of a name in one, which is written `module:name`."""
    return name.partition(":")[0].partition(".")[0]


def steps_of(module: str, names: list[str]) -> list[str]:
    """The steps of `from module import names`: its packages, itself, then each `module:name`,
    since a name may be loaded lazily.
    """
    parts = module.split(".")
    return [".".join(parts[: n + 1]) for n in range(len(parts))] + [f"{module}:{n}" for n in names]


def perform(step: str) -> None:
    module, _, name = step.partition(":")
    __import__(module, fromlist=[name] if name else [])


def is_standard(name: str) -> bool:
    return package_of(name) in sys.stdlib_module_names


def entries(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []


class SearchPath:
    """A launch's `sys.path`. An editable install counts as the user's own code."""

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
            # As `pip install --target` leaves it. The first entry is the script's directory.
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
        """Whether it is installed, and so is neither the user's own code nor ours."""
        files = self.locate(package)
        return bool(files) and package != OURS and self.is_installed(files[0])


def is_being_imported() -> bool:
    """For a finder's `find_spec`: false if it is only asked, as by `importlib.util.find_spec`."""
    asker = sys._getframe(2).f_back
    return bool(asker and "importlib._bootstrap" in asker.f_code.co_filename)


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


def source_of(file: Path) -> bytes:
    """Empty if it cannot be read, as with a dangling link. Python could not run it either."""
    with contextlib.suppress(OSError):
        return file.read_bytes()
    return b""

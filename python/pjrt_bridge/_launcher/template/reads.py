"""What an import reads from its surroundings: variables, files, its directory, its arguments."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from pjrt_bridge import _frameworks, native
from pjrt_bridge._frameworks.framework import ARGUMENTS, DIRECTORY
from pjrt_bridge._launcher.system import imports, libc

EVERYTHING = ""  # The prefix of every variable.

_LISTING_EVENTS = ("os.listdir", "os.scandir")
_PROGRAM_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork")
_WRITING_EVENTS = ("os.putenv", "os.unsetenv")
EVENTS = (*_LISTING_EVENTS, *_PROGRAM_EVENTS, *_WRITING_EVENTS, "open", "ctypes.dlsym", "exec")
# They run the system's tools, such as ldconfig and uname, which need only these variables.
_RUN_TOOLS = ("ctypes.util", "platform")
_READ_BY_TOOLS = ("PATH", "LIBRARY_PATH")
_NOT_FILES = ("/proc/", "/sys/", "/dev/")


@dataclass
class Reads:
    # By name, the packages whose Python code read it.
    variables: dict[str, set[str]] = field(default_factory=dict)
    prefixes: set[str] = field(default_factory=set)  # Of variables that were looked for.
    written: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)  # Read, or looked for. A path may be relative.
    surroundings: set[str] = field(default_factory=set)  # DIRECTORY and ARGUMENTS.
    started_a_process: bool = False


class _Noting:
    """Stands for a function of `os`, also in sets such as `os.supports_fd`."""

    def __init__(self, function: Callable[..., Any], note: Callable[..., None]) -> None:
        self.__wrapped__, self.__name__ = function, function.__name__
        self.note: Callable[..., None] | None = note

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.note:  # None after the import, when `from os import stat` may have kept this.
            self.note(*args[:1])
        return self.__wrapped__(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


class Arguments(list[str]):
    """The template's `sys.argv`."""

    was_read = False

    def _noting(method: Any) -> Any:
        def note_and_call(self: Any, *args: object) -> object:
            self.was_read = True
            return method(self, *args)

        return note_and_call

    __getitem__, __iter__, __len__, __contains__, copy = map(
        _noting, (list.__getitem__, list.__iter__, list.__len__, list.__contains__, list.copy)
    )


class ReadLog:
    """Follows one import. Its owner passes on the audit events that are in EVENTS."""

    def __init__(self) -> None:
        self.reads = Reads()
        self._scanning: object = None  # The last frame that went through all the variables.

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        stand_ins = [
            _Noting(os.getcwd, self._note_directory),
            _Noting(os.getcwdb, self._note_directory),
            _Noting(os.stat, self._note_file),
        ]
        plain: Any = type(os.environ)
        arguments, loaded = sys.argv, len(native._loaded_libraries())
        assert isinstance(arguments, Arguments)
        arguments.was_read = False
        vars(os).update({each.__name__: each for each in stand_ins})
        os.environ.__class__ = os.environb.__class__ = self._noting_environ(plain)
        libc.start_getenv_log()
        try:
            yield
        finally:
            sys.setprofile(None)
            if (names := libc.stop_getenv_log()) is None:
                self.reads.prefixes.add(EVERYTHING)
            self.reads.variables = {name: set() for name in names or ()} | self.reads.variables
            # OpenMP's runtimes go through `environ` as they load.
            if any(
                b"omp" in os.path.basename(each) for each in native._loaded_libraries()[loaded:]
            ):
                self.reads.prefixes.update(("OMP_", "GOMP_", "KMP_"))
            os.environ.__class__ = os.environb.__class__ = plain
            for each in stand_ins:
                each.note = None
                setattr(os, each.__name__, each.__wrapped__)
            if arguments.was_read:
                self.reads.surroundings.add(ARGUMENTS)

    def _noting_environ(self, plain: Any) -> Any:
        note_variable, note_scan = self._note_variable, self._note_scan

        class Environ(plain):  # type: ignore[misc]
            def __getitem__(self, name: Any) -> Any:
                if isinstance(name, (str, bytes)):
                    note_variable(os.fsdecode(name))
                return super().__getitem__(name)

            def __iter__(self) -> Any:
                note_scan()
                return super().__iter__()

        return Environ

    def _note_variable(self, name: str) -> None:
        module, frame = _caller()
        if name in _frameworks.HARMLESS_READS.get(module, ()):
            return
        if name == DIRECTORY:
            self.reads.surroundings.add(name)
        elif frame is not self._scanning:
            self.reads.variables.setdefault(name, set()).add(imports.package_of(module))

    def _note_scan(self) -> None:
        module, self._scanning = _caller()
        if not _is_called_by(_RUN_TOOLS):
            self.reads.prefixes.add(_frameworks.SCANS.get(module, EVERYTHING))

    def _note_directory(self) -> None:
        # tempfile lists it as a last resort, and inspect places modules that have no real file.
        if not _is_called_by(("tempfile", "inspect")):
            self._note_variable(DIRECTORY)

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & os.O_ACCMODE == os.O_RDONLY:
                self._note_file(arguments[0])
        elif event in _LISTING_EVENTS:
            if not isinstance(arguments[0], int) and not os.path.isabs(arguments[0] or "."):
                self._note_directory()
        elif event in _PROGRAM_EVENTS:
            self.reads.started_a_process = True
            for name in _READ_BY_TOOLS:
                self.reads.variables.setdefault(name, set())
            if not _is_called_by(_RUN_TOOLS):
                self.reads.prefixes.add(prefix := _frameworks.SCANS.get(_caller()[0], EVERYTHING))
                self.reads.surroundings.update(() if prefix else [DIRECTORY])
        elif event in _WRITING_EVENTS:
            self.reads.written.add(os.fsdecode(arguments[0]))
        elif event == "ctypes.dlsym" and arguments[1] in ("getenv", "environ"):
            self.reads.prefixes.add(EVERYTHING)
        elif event == "exec" and imports.OURS in " ".join(arguments[0].co_names):
            sys.setprofile(self._note_call)

    def _note_file(self, path: object = None) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            name = os.fsdecode(path)
            # A module's own file is noted when it is imported. Some libraries read all of theirs.
            is_source = name.endswith((".py", ".pyc")) and "-packages/" in name
            if not is_source and not name.startswith(_NOT_FILES):
                self.reads.files.add(name)

    def _note_call(self, frame: object, event: str, function: object) -> None:
        """Our core reads the rank without getenv(), so any call into it counts as reading RANK."""
        if event == "c_call" and getattr(function, "__module__", "") == native.__name__:
            self.reads.variables.setdefault("RANK", set())


def _caller() -> tuple[str, FrameType]:
    return next(imports.callers(), ("", sys._getframe()))


def _is_called_by(modules: tuple[str, ...]) -> bool:
    """Whether one of these standard modules is acting for the innermost caller."""
    frame, caller = sys._getframe(), _caller()[1]
    while frame is not caller and frame.f_back:
        if frame.f_globals.get("__name__") in modules:
            return True
        frame = frame.f_back
    return False

"""A launch's private directory, which its keeper makes and removes."""

import contextlib
import os
import tempfile
from pathlib import Path

from pjrt_bridge._errors import UnavailableError

VARIABLE = "PJRT_BRIDGE_LAUNCH_DIR"

# multiprocessing puts sockets in it, and a socket's whole path may have 107 bytes.
_LONGEST_PARENT = 64
_FALLBACKS = ("/tmp", "/dev/shm", "/var/tmp")


def choose() -> Path:
    """A new name in the temporary directory, or elsewhere if that will not do."""
    parents = [*_FALLBACKS]
    with contextlib.suppress(OSError):
        parents.insert(0, os.path.abspath(tempfile.gettempdir()))
    for parent in filter(_is_usable, parents):
        return Path(parent, f"pjrt-{os.urandom(6).hex()}")
    raise UnavailableError(
        f"The launch needs a temporary directory, and none of {', '.join(parents)} will do.",
        f"Set TMPDIR to a writable one with free space, of at most {_LONGEST_PARENT} characters.",
    )


def _is_usable(parent: str) -> bool:
    if len(os.fsencode(parent)) > _LONGEST_PARENT or not os.access(parent, os.W_OK | os.X_OK):
        return False
    space = os.statvfs(parent)
    return os.path.isdir(parent) and (space.f_bavail > 0 or space.f_blocks == 0)  # 0: no limit.


class Lasting(os.PathLike[str]):
    """The directory's path. Each use makes it again, if a cleaner has removed it meanwhile."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)

    def __fspath__(self) -> str:
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._path.lstat().st_uid != os.geteuid():
            raise UnavailableError(
                f"The launch's directory {self._path} was removed, and another user has its name.",
                "Set TMPDIR to a directory of your own.",
            )
        return str(self._path)

    def __reduce__(self) -> tuple[object, ...]:
        return str, (os.fspath(self),)

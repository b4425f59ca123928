"""The files `rank-N.log`."""

import errno
import io
from collections.abc import Iterable
from pathlib import Path

from pjrt_bridge._errors import InvalidArgumentError
from pjrt_bridge._launcher.control.writer import say, write_all


class Logs:
    """For one thread at a time."""

    def __init__(self, directory: Path, ranks: Iterable[int]) -> None:
        """Refuses a directory that could never hold logs. A full disk may yet be cleared."""
        self._directory = directory.absolute()
        self._files: dict[int, io.FileIO] = {}
        self._has_warned = False
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            for rank in ranks:
                self._open(rank)
        except OSError as error:
            self.close()
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise InvalidArgumentError(
                    f"Cannot write logs in {directory}: {error}",
                    "Pass a log_dir that this user can create and write to.",
                ) from None

    def _open(self, rank: int) -> io.FileIO:
        if rank not in self._files:
            self._files[rank] = io.FileIO(self._directory / f"rank-{rank}.log", "a")
        return self._files[rank]

    def write(self, rank: int, data: bytes) -> None:
        try:
            write_all(self._open(rank), data)
        except OSError as error:
            self._warn(rank, error)

    def close(self) -> None:
        while self._files:
            rank, file = self._files.popitem()
            try:
                file.close()
            except OSError as error:  # Where NFS reports a failed write.
                self._warn(rank, error)

    def _warn(self, rank: int, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            path = self._directory / f"rank-{rank}.log"
            say(f"cannot write {path}: {error.strerror}. The job goes on, with gaps in its logs.")

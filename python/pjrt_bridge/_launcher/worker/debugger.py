"""`breakpoint()` in a worker: pdb on the caller's terminal, one rank at a time."""

import fcntl
import io
import os
import pdb
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Has a locked `file` from a thread's first stop until it continues, so stepping keeps the terminal.
_turn = threading.local()


class _Keyboard(io.TextIOBase):
    """Reads no further than the line's end, so that what is typed ahead reaches the next rank."""

    def __init__(self, descriptor: int) -> None:
        self._file = io.FileIO(descriptor, closefd=False)

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return self._file.readline().decode(errors="replace")


class Debugger(pdb.Pdb):
    def __init__(
        self,
        rank: int,
        terminal: tuple[int, int],
        directory: os.PathLike[str],
        announce: Callable[[bool], None],
    ) -> None:
        screen = io.TextIOWrapper(io.FileIO(terminal[1], "w", closefd=False), write_through=True)
        keyboard: Any = _Keyboard(terminal[0])
        super().__init__(stdin=keyboard, stdout=screen, nosigint=True)
        self.prompt = f"(Pdb rank {rank}) "
        self._directory = directory
        self._announce = announce

    def interaction(self, *args: Any, **kwargs: Any) -> None:
        if not hasattr(_turn, "file"):
            self._announce(True)
            _turn.file = Path(self._directory, "terminal").open("a")  # noqa: SIM115
            fcntl.flock(_turn.file, fcntl.LOCK_EX)
        super().interaction(*args, **kwargs)

    def set_continue(self) -> None:
        self._give_up_terminal()
        super().set_continue()

    def set_quit(self) -> None:
        self._give_up_terminal()
        super().set_quit()

    def _give_up_terminal(self) -> None:
        if hasattr(_turn, "file"):
            _turn.file.close()
            del _turn.file
            self._announce(False)

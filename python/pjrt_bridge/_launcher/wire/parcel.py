"""A pickled value on its way between processes, as descriptors that a channel can carry."""

import io
import os
import weakref
from types import CodeType
from typing import BinaryIO

from pjrt_bridge._launcher.system import memory_files

_LARGEST_KEPT_AS_BYTES = 1 << 20


class Parcel:
    """`descriptors` are a file of the pickle, a file of its large blocks, and then whatever the
    value shares with its reader. They are closed by `close`, or when the parcel is freed.
    """

    def __init__(self, descriptors: list[int]) -> None:
        self.descriptors = [*descriptors]
        self.kept: list[object] = []  # What must live for as long as readers may use the value.
        # For a call, what it says of the job's imports. See `by_value.Reducer`.
        self.modules: list[str] = []
        self.codes: list[CodeType] = []
        self._owned = {*descriptors}
        self._pickled: bytes | None = None
        self._finalizer = weakref.finalize(self, _close_all, self._owned)
        self._finalizer.atexit = False

    @classmethod
    def empty(cls) -> "Parcel":
        parcel = cls([])
        for _ in range(2):
            parcel.add(memory_files.create(), owned=True)
        return parcel

    @property
    def blocks(self) -> int:
        return self.descriptors[1]

    def add(self, descriptor: int, owned: bool) -> int:
        """Returns its index."""
        self.descriptors.append(descriptor)
        if owned:
            self._owned.add(descriptor)
        return len(self.descriptors) - 1

    def take(self, index: int) -> int:
        """Hands a descriptor over, for its new owner to close."""
        self._owned.remove(self.descriptors[index])
        return self.descriptors[index]

    def open(self, mode: str) -> BinaryIO:
        """The pickle. Opened anew, since every worker's descriptor has the same position."""
        if self._pickled is not None:
            return io.BytesIO(self._pickled)
        return memory_files.reopen(self.descriptors[0], mode)

    def compact(self) -> "Parcel":
        """Lets go of the files if they hold little, since descriptors may be scarce."""
        size, block_size = (os.fstat(each).st_size for each in self.descriptors[:2])
        if size <= _LARGEST_KEPT_AS_BYTES and not block_size:
            self._pickled = os.pread(self.descriptors[0], size, 0)
            self.close()
        return self

    def close(self) -> None:
        self._finalizer.detach()  # Python would swallow a Ctrl-C that came while it ran.
        _close_all(self._owned)


def _close_all(descriptors: set[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())

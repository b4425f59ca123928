"""A pickled value on its way between processes."""

import io
import os
import weakref
from collections.abc import Sequence
from types import CodeType
from typing import Any, BinaryIO

from pjrt_bridge._launcher.system import memory_files

LONGEST_IN_MESSAGE = 8 << 10
_LARGEST_KEPT_AS_BYTES = 1 << 20


class Parcel:
    """A pickle, and the descriptors that it refers to by their indices.

    A short pickle is `pickled`, and travels in a message. A long one is in a file, which is the
    last descriptor. The descriptors are closed by `close`, or when the parcel is freed.
    """

    # Of a call: the modules that its reader will import, and the code that travels by value.
    modules: Sequence[str] = ()
    codes: Sequence[CodeType] = ()

    def __init__(self, pickled: bytes | None, descriptors: Sequence[int] = ()) -> None:
        self.pickled = pickled
        self.descriptors: list[int] = []
        self.kept: list[object] = []  # What must live for as long as readers may use the value.
        self._owned: set[int] = set()
        self._finalizer: weakref.finalize[Any, Any] | None = None
        for descriptor in descriptors:
            self.add(descriptor, owned=True)

    def add(self, descriptor: int, owned: bool) -> int:
        """Returns its index."""
        self.descriptors.append(descriptor)
        if owned:
            self._owned.add(descriptor)
            if not self._finalizer:
                self._finalizer = weakref.finalize(self, _close_all, self._owned)
                self._finalizer.atexit = False
        return len(self.descriptors) - 1

    def take(self, index: int) -> int:
        """Hands a descriptor over, for its new owner to close."""
        self._owned.remove(self.descriptors[index])
        return self.descriptors[index]

    def open(self) -> BinaryIO:
        """The pickle. Opened anew, since every worker's descriptor has the same position."""
        if self.pickled is not None:
            return io.BytesIO(self.pickled)
        return memory_files.reopen(self.descriptors[-1], "rb")

    def compact(self) -> "Parcel":
        """Lets go of its one file if that holds little, since descriptors may be scarce."""
        if self.pickled is None and len(self.descriptors) == 1:
            size = os.fstat(self.descriptors[0]).st_size
            if size <= _LARGEST_KEPT_AS_BYTES:
                self.pickled = os.pread(self.descriptors[0], size, 0)
                self.close()
        return self

    def close(self) -> None:
        if self._finalizer:
            self._finalizer.detach()  # Python would swallow a Ctrl-C that came while it ran.
            _close_all(self._owned)


class Packing:
    """The file to which a pickler writes a new parcel. If the block raises, all is closed."""

    def __init__(self) -> None:
        self.parcel = Parcel(None)
        self._short = bytearray()
        self._file: BinaryIO | None = None

    def write(self, data: Any) -> None:
        if not self._file and len(self._short) + memoryview(data).nbytes > LONGEST_IN_MESSAGE:
            self._file = open(memory_files.create(), "wb")  # noqa: SIM115
            self._file.write(self._short)
        self._file.write(data) if self._file else self._short.extend(data)

    def __enter__(self) -> "Packing":
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if self._file:
            with self._file:
                self.parcel.add(os.dup(self._file.fileno()), owned=True)
        else:
            self.parcel.pickled = bytes(self._short)
        if kind:
            self.parcel.close()


def _close_all(descriptors: set[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())

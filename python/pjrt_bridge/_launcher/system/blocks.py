"""Large arrays' memory, which is written once and then mapped copy-on-write by every reader.

A reader makes an ordinary allocation, so that the array owns its memory and can be resized, and
maps the file over the whole pages inside it. That needs two things, and without them it copies:

- The block lies at the same offset within a page of the file as the allocation does in memory.
- glibc gave the allocation a mapping of its own, which `free` unmaps. Pages that an allocator
  keeps for reuse must stay anonymous, or they would revert to the file's data and not to zeros.
"""

import ctypes
import mmap
import os
from collections.abc import Callable
from typing import Any, TypeVar

from pjrt_bridge._launcher.system.libc import libc

T = TypeVar("T")

_PAGE = mmap.PAGESIZE
_MAP_FIXED = 0x10


class _MallocCounts(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("a", "b", "c", "mappings", *"efghij")]


_mallinfo = ctypes.PYFUNCTYPE(_MallocCounts)(("mallinfo", libc))
_mmap = ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64
)(("mmap", libc))


def _memory(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def write(file: int, address: int, size: int, page_offset: int) -> int:
    """Appends a block to the file, and returns where it begins."""
    end = os.fstat(file).st_size
    offset = end + (page_offset - end) % _PAGE
    _transfer(os.pwritev, file, _memory(address, size), offset)
    return offset


def _transfer(move: Callable[[int, Any, int], int], file: int, data: memoryview, at: int) -> None:
    while data:
        if not (count := move(file, [data], at)):
            raise EOFError("A block of the value is missing.")
        data, at = data[count:], at + count


class Block:
    """In a reader, while it unpickles."""

    def __init__(self, file: int, offset: int, size: int) -> None:
        self._file, self._offset, self.size = file, offset, size

    def place(self, allocate: Callable[[], T], address_of: Callable[[T], int]) -> T:
        """Fills what `allocate` returns, which must be untouched memory of the block's size."""
        mappings = _mallinfo().mappings
        array = allocate()
        has_own_mapping = _mallinfo().mappings > mappings
        address, size, offset = address_of(array), self.size, self._offset
        head = -address % _PAGE
        body = (size - head) // _PAGE * _PAGE
        parts = [(0, size)]
        if has_own_mapping and (address - offset) % _PAGE == 0:
            access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
            mapped = _mmap(address + head, body, access, flags, self._file, offset + head)
            if mapped == address + head:
                parts = [(0, head), (head + body, size)]
        for start, end in parts:
            _transfer(os.preadv, self._file, _memory(address, size)[start:end], offset + start)
        return array

"""Large arrays' memory, which is written once and then mapped copy-on-write by every reader.

A reader makes an ordinary allocation, so that the array owns its memory and can be resized, and
maps the file over the whole pages inside it. That needs two things, and without them it copies:

- The block lies at the same offset within a page of the file as the allocation does in memory.
- glibc gave the allocation a mapping of its own, which `free` unmaps. Pages that an allocator
  keeps for reuse must stay anonymous, or they would revert to the file's data and not to zeros.

A file lasts, whole, for as long as any part of it is mapped. A file for each block would use up
descriptors, so the writers below choose which blocks share one.
"""

import ctypes
import functools
import mmap
import os
import resource
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pjrt_bridge._launcher.system.libc import is_malloc_glibcs, libc

T = TypeVar("T")

_PAGE = mmap.PAGESIZE
_MAP_FIXED = 0x10
_IS_MMAPPED = 2  # Among the flags in the size of one of glibc's chunks.
_ChunkHeader = ctypes.c_size_t * 2

_mmap = ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64
)(("mmap", libc))


def _memory(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


class Place(NamedTuple):
    file: int  # As the writer's `new_file` numbered it.
    offset: int
    is_to_map: bool


class Writer:
    """Writes one value's blocks. `new_file` returns an empty file's number and its descriptor."""

    def __init__(self, new_file: Callable[[], tuple[int, int]]) -> None:
        self._new_file = new_file
        self._descriptors: dict[int, int] = {}
        self._sizes: dict[int, int] = {}

    def write(self, address: int, size: int, page_offset: int) -> Place:
        file, is_to_map = self._choose(size)
        offset = self._sizes[file] + (page_offset - self._sizes[file]) % _PAGE
        _transfer(os.pwritev, self._descriptors[file], _memory(address, size), offset)
        self._sizes[file] = offset + size
        return Place(file, offset, is_to_map)

    def _choose(self, size: int) -> tuple[int, bool]:
        """The next block's file, and whether readers are to map it."""
        raise NotImplementedError

    def _open(self) -> int:
        file, descriptor = self._new_file()
        self._descriptors[file], self._sizes[file] = descriptor, 0
        return file


class ArgumentWriter(Writer):
    """For many readers, who map the blocks so that they exist once. Blocks share a file only while
    it holds a small part of the value, which takes about twice `_PARTS` files.
    """

    _PARTS = 16
    _SMALL_FILE = 4 << 20
    _MOST_MAPPED = 8192  # Each takes up to three of the 65,530 mappings that a process may have.
    _count = 0

    def _choose(self, size: int) -> tuple[int, bool]:
        self._count += 1
        largest = max((sum(self._sizes.values()) + size) // self._PARTS, self._SMALL_FILE)
        file = min(self._sizes, key=self._sizes.__getitem__, default=None)
        if file is None or (self._sizes[file] + size > largest and self._has_spare_descriptors()):
            file = self._open()
        return file, self._count <= self._MOST_MAPPED or size > self._SMALL_FILE

    def _has_spare_descriptors(self) -> bool:
        """A new descriptor is the lowest that is free, so its number tells how many are taken."""
        return max(self._descriptors.values()) < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2


class ResultWriter(Writer):
    """For one reader, who holds every rank's descriptors at once. A few blocks that would be slow
    to copy get a file each. The others share one and are copied, so that none keeps another.
    """

    _MOST_MAPPED = 4
    _SMALLEST_MAPPED = 16 << 20
    _count = 0

    def _choose(self, size: int) -> tuple[int, bool]:
        if size < self._SMALLEST_MAPPED or self._count == self._MOST_MAPPED:
            return self._common_file, False
        self._count += 1
        return self._open(), True

    @functools.cached_property
    def _common_file(self) -> int:
        return self._open()


def _has_own_mapping(address: int, size: int) -> bool:
    """Whether the header before an allocation is that of a chunk which glibc mapped for it alone.

    That holds the distance from the mapping's start, then the chunk's length and its flags.
    """
    lead = address % _PAGE - ctypes.sizeof(_ChunkHeader)
    if lead < 0 or not is_malloc_glibcs():
        return False
    before, after = _ChunkHeader.from_address(address - ctypes.sizeof(_ChunkHeader))
    length = after - _IS_MMAPPED
    # Depending on glibc's version, the chunk reaches the mapping's end or stops a header short.
    ends_with_page = -(lead + length) % _PAGE in (0, ctypes.sizeof(_ChunkHeader))
    return bool(before == lead and ends_with_page and size <= length < size + 2 * _PAGE)


def _transfer(move: Callable[[int, Any, int], int], file: int, data: memoryview, at: int) -> None:
    while data:
        if not (count := move(file, [data], at)):
            raise EOFError("A block of the value is missing.")
        data, at = data[count:], at + count


class Block:
    """One array's bytes in a memory file. Valid only while the reader unpickles the value."""

    def __init__(self, file: int, offset: int, size: int, is_to_map: bool) -> None:
        self._file, self._offset, self.size = file, offset, size
        self._is_to_map = is_to_map

    def place(self, allocate: Callable[[], T], address_of: Callable[[T], int]) -> T:
        """Fills what `allocate` returns, which must be untouched memory of the block's size."""
        array = allocate()
        address, size, offset = address_of(array), self.size, self._offset
        head = -address % _PAGE
        body = (size - head) // _PAGE * _PAGE
        parts = [(0, size)]
        if self._is_to_map and (address - offset) % _PAGE == 0 and _has_own_mapping(address, size):
            access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
            mapped = _mmap(address + head, body, access, flags, self._file, offset + head)
            if mapped == address + head:
                parts = [(0, head), (head + body, size)]
        for start, end in parts:
            _transfer(os.preadv, self._file, _memory(address, size)[start:end], offset + start)
        return array

"""Arranging the template's memory so that forks are quick, and share most of it."""

import ctypes
import gc
import mmap
from collections.abc import Iterator
from pathlib import Path

from pjrt_bridge import native
from pjrt_bridge._launcher.system.libc import libc

_MADV_COLLAPSE = 25
_PAGES = mmap.PAGESIZE // 8  # In a huge page: as many as a page of the page table has entries.
_SIZE = _PAGES * mmap.PAGESIZE


def prepare_for_forks() -> None:
    """Has a fork's new objects lie together, so that it copies fewer pages."""
    gc.freeze()
    gc.collect()  # All is frozen, so this only empties Python's lists of spare objects.
    native._prepare_heap_for_forks()


def collapse() -> Iterator[bool]:
    """Moves it to huge pages, and yields after each, which takes a few milliseconds at most.

    A fork copies an entry for every page, so this makes each about three times quicker. A worker
    that writes to a huge page still copies only the small one. Before Linux 6.1 it has no effect.
    """
    is_resident = (ctypes.c_ubyte * _PAGES)()
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, _, _, _, *name = line.split()
        if permissions != b"rw-p" or name not in ([], [b"[heap]"]):
            continue
        start, end = (int(address, 16) for address in span.split(b"-"))
        for address in range(-(-start // _SIZE) * _SIZE, end - _SIZE + 1, _SIZE):
            where = ctypes.c_void_p(address), ctypes.c_size_t(_SIZE)
            # One that is mostly untouched would only take more memory.
            if libc.mincore(*where, is_resident) == 0 and sum(is_resident) > _PAGES * 3 // 4:
                libc.madvise(*where, _MADV_COLLAPSE)
                yield True

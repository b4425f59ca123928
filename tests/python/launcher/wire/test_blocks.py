"""Large arrays are mapped only where that is safe, and one that is kept does not keep the rest."""

import contextlib
import mmap
import os
import resource
from pathlib import Path

import numpy as np
import pytest

from pjrt_bridge._launcher.system import blocks, memory_files
from pjrt_bridge._launcher.wire import pickling

MB = 1 << 20


def mapped_file(array):
    """The inode of the memory file that is mapped in the middle of the array, if one is."""
    middle = array.ctypes.data + array.nbytes // 2
    for line in Path("/proc/self/maps").read_text().splitlines():
        first, last = (int(end, 16) for end in line.split()[0].split("-"))
        if first <= middle < last:
            return int(line.split()[4]) if "memfd" in line else None
    raise AssertionError


def file_sizes(parcel):
    return {stat.st_ino: stat.st_size for stat in map(os.fstat, parcel.descriptors)}


def pack_arguments(*args):
    return pickling.pack_call(print, args, pytest.fail)


def test_an_array_of_a_result_keeps_no_other():
    arrays = [np.full(size * MB, size, "u1") for size in (1, 40, 2, *[17] * 5, 1)]
    parcel = pickling.pack_result(arrays)
    sizes, back = file_sizes(parcel), pickling.unpack_parcel(parcel)
    assert all(map(np.array_equal, back, arrays))
    assert all(sizes.get(mapped_file(array), 0) < array.nbytes + MB for array in back)
    assert mapped_file(back[1])
    assert len(sizes) <= 5


@pytest.mark.parametrize("megabytes", [[40, 1], [1, 40, 1], [1] * 100])
def test_an_array_of_an_argument_keeps_little_else(megabytes):
    arrays = [np.full(size * MB, index, "u1") for index, size in enumerate(megabytes)]
    parcel = pack_arguments(*arrays)
    shared = [size for size in file_sizes(parcel).values() if size // MB != 40]
    assert max(shared) < (max(4, sum(megabytes) / 16) + 0.1) * MB
    assert len(parcel.descriptors) <= 34
    assert all(map(np.array_equal, pickling.unpack_parcel(parcel)[1], arrays))


def test_arrays_share_files_when_descriptors_are_scarce():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(map(int, os.listdir("/proc/self/fd")))
    arrays = [np.zeros(3 * MB, "u1") for _ in range(24)]
    with contextlib.ExitStack() as stack:
        for _ in range(highest + 8):
            stack.enter_context(open(os.devnull))
        highest = max(map(int, os.listdir("/proc/self/fd")))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 8, limits[1]))
        assert len(pickling.unpack_parcel(pack_arguments(*arrays))[1]) == 24


def test_memory_that_an_allocator_keeps_is_not_mapped_over():
    """Though another allocation gets a mapping meanwhile, as one on another thread may."""
    source, pool, others = np.ones(MB, "u1"), mmap.mmap(-1, 2 * MB, mmap.MAP_PRIVATE), []

    def allocate():
        others.append(np.empty(64 * MB, "u1"))
        return np.frombuffer(pool, "u1", MB, offset=16)

    with open(memory_files.create(), "rb") as file:
        writer = blocks.ArgumentWriter(lambda: (0, file.fileno()))
        place = writer.write(source.ctypes.data, MB, 16)
        block = blocks.Block(file.fileno(), place.offset, MB, place.is_to_map)
        array = block.place(allocate, lambda array: array.ctypes.data)
    assert (array.all(), mapped_file(array)) == (True, None)

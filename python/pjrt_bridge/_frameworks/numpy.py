"""NumPy."""

import sys
from typing import Any

from pjrt_bridge._frameworks.framework import SMALLEST_BLOCK, Framework, Journey, Reducer

_PAGE_OFFSET = 16  # Of a large allocation: it follows the header that malloc writes.


def _reducer(numpy: Any, journey: Journey) -> Reducer:
    def reduce(obj: Any) -> Any:
        if type(obj) is not numpy.ndarray or obj.nbytes < SMALLEST_BLOCK or obj.dtype.hasobject:
            return NotImplemented
        if not journey.write_block:
            return NotImplemented
        order = "F" if numpy.isfortran(obj) else "C"
        dense = numpy.asarray(obj, order=order)
        block = journey.write_block(dense.ctypes.data, dense.nbytes, _PAGE_OFFSET)
        return _rebuild, (block, obj.shape, obj.dtype, order, dense.flags.writeable)

    return reduce


def _rebuild(block: Any, shape: tuple[int, ...], dtype: Any, order: str, writeable: bool) -> Any:
    empty = sys.modules["numpy"].empty  # Unpickling the dtype has imported it.
    array = block.place(lambda: empty(shape, dtype, order), lambda array: array.ctypes.data)
    array.flags.writeable = writeable
    return array


FRAMEWORK = Framework(
    "numpy",
    is_vouched=True,
    renewals={"numpy.random": lambda random: random.seed()},
    reducer=_reducer,
)

"""Room for the deep calls of imports.

Since 3.11, Python keeps frames in chunks of 16 KiB, and unmaps a chunk as soon as it is empty. So a
loop that calls across the edge of one maps and unmaps it each time, which in torch's import happens
thousands of times. A frame that is just too large for a power of two gets a chunk of twice that, so
`call_with_room` has such a frame, and the calls inside it use the spare half.
"""

from collections.abc import Callable


def call_with_room(work: Callable[[], None]) -> None:
    work()


call_with_room.__code__ = call_with_room.__code__.replace(co_stacksize=1 << 15)

"""A pool's function, as `spawn` calls one."""

from collections.abc import Callable, Mapping
from typing import Any

from pjrt_bridge import native


class Trial:
    def __init__(self, fn: Callable[..., object], kwargs: Mapping[str, Any]) -> None:
        self.fn = fn
        self.kwargs = kwargs

    def __call__(self, rank: int, *args: object) -> object:
        # A process that must take both of a chip's devices has two replicas. Only the first calls.
        return None if native.local_ordinal() else self.fn(*args, **self.kwargs)

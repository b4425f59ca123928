"""Keeps a second default group at one address from reading the keys of the first.

torch gives every default group the same keys, and expects a new store. But while anything holds the
first group, its server lives on and is used again, and ranks connect to addresses that are gone.
A group that gets a new server is left exactly as torch makes it.
"""

import collections
import contextlib
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from pjrt_bridge._errors import DeadlineExceededError
from pjrt_bridge._job_variables import served_by_torchrun

_MEETINGS = "pjrt-bridge/meetings"  # How many rank 0 has begun on this server.
_attended: collections.Counter[tuple[str, int]] = collections.Counter()  # By address and size.


def meet(connect: Callable[[], Any], url: str, rank: int, size: int, timeout: timedelta) -> Any:
    """The store for a new group."""
    distributed = sys.modules["torch.distributed"]
    is_returning = any(url == address for address, _ in _attended)
    give_up_at = time.monotonic() + timeout.total_seconds()
    reached = None
    while True:
        # The old server may close at any moment, if this rank is ahead of rank 0.
        with contextlib.suppress(*[distributed.DistNetworkError] * is_returning):
            store, reached = reached or connect(), None
            if number := _number(store, url, rank, size):
                _attended[url, size] += 1
                return (
                    distributed.PrefixStore(f"{_MEETINGS}/{number}", store) if number > 1 else store
                )
            reached = store
        if time.monotonic() > give_up_at:
            raise DeadlineExceededError(
                f"Rank 0 did not begin a new process group at {url} within {timeout}.",
                "Call init_process_group() on every rank, the same number of times.",
            )
        time.sleep(0.01)


def _number(store: Any, url: str, rank: int, size: int) -> int | None:
    """None if rank 0 has yet to begin a meeting that this rank has not been to."""
    if served_by_torchrun():  # Its store has counted the meetings of dead attempts too.
        return _attended[url, size] + 1
    begun = int(store.add(_MEETINGS, int(rank == 0)))
    is_new = store.add(f"{_MEETINGS}/{max(begun, 1)}/{rank}", 1) == 1
    return max(begun, 1) if is_new or not begun else None

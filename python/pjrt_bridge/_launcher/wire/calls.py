"""What a caller and its lasting workers say to each other.

Each replica has a channel for its calls, and all answer on one. A call and an answer are tuples,
since pickling a class's name would be a tenth of a small call's time:

- A call is its number, its `Payload`, and `Surroundings` if those have changed.
- An answer is that number, the replica's rank, and its `Payload` or a `Failed`.

A worker's attendant has a channel too. It is sent the channel for answers, and then each `Cut`.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pjrt_bridge._exchanges import calls as exchanges
from pjrt_bridge._frameworks import collectives
from pjrt_bridge._launcher.wire.messages import Raised

# A parcel's `pickled`, or a tuple of the one value itself, if that is plain. A plain call's value
# is its function and arguments, as `pickle` alone writes them.
Payload = bytes | None | tuple[Any]

_NUMBERS = frozenset({type(None), bool, int, float})
_MOST_PLAIN_ITEMS = 16
_LONGEST_PLAIN_TEXT = 100


@dataclass(repr=False)
class Surroundings:
    """What a call depends on, and the caller may have changed since the workers started."""

    sys_path: list[str]
    direct: tuple[int, ...]  # Which of descriptors 1 and 2 are the caller's own, and not pipes.
    reloads: dict[str, int]  # How often it has reloaded each of its own modules, the latest last.
    settings: object  # From `_frameworks.call_settings`.


@dataclass(eq=False, repr=False)
class Failed:
    raised: Raised
    was_cut: bool  # Whether its attendant had interrupted it.
    counts: collectives.Counts


@dataclass(eq=False, repr=False)
class Cut:
    """Ends a call. It does nothing to a replica that has finished that call."""

    number: int
    is_ctrl_c: bool
    seconds: float  # How long the call may first go on, in case it is about to end.
    limit: float  # The seconds after which the caller gives the worker up.
    counts: collectives.Counts  # Those of the rank whose failure this follows.


def is_plain(value: Any, depth: int = 1) -> bool:
    """Whether it is small, and made of what `pickle` alone writes as we would."""
    kind = type(value)
    if kind in _NUMBERS:
        return True
    if kind is str or kind is bytes:
        return len(value) <= _LONGEST_PLAIN_TEXT
    if not (depth and (kind is tuple or kind is list or kind is dict)):
        return False
    if len(value) > _MOST_PLAIN_ITEMS:
        return False
    for item in (*value, *value.values()) if kind is dict else value:
        if type(item) not in _NUMBERS and not is_plain(item, depth - 1):
            return False
    return True


def plain_call(fn: Callable[..., object], args: tuple[object, ...]) -> tuple[bytes]:
    """For a function that goes by name."""
    return (pickle.dumps((fn, args), pickle.HIGHEST_PROTOCOL),)


# After a call has been cut short, the caller has every replica run these two, in this order.


def take_stock(rank: int) -> collectives.Counts:
    return collectives.counts()


def settle(rank: int, are_groups_broken: bool) -> None:
    exchanges.forget_rounds()
    collectives.settle(are_groups_broken)

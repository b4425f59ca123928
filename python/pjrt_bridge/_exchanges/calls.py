"""`barrier`, `broadcast` and `all_gather`: pickles, over the core's exchange of bytes."""

import math
import os
import pickle
import re
import weakref
from datetime import timedelta
from typing import Any, TypeVar

from pjrt_bridge import native
from pjrt_bridge._errors import InvalidArgumentError, UnavailableError
from pjrt_bridge._exchanges import stores
from pjrt_bridge._extension import KeyValueStore

T = TypeVar("T")
Timeout = float | timedelta | None

_BARRIER, _BROADCAST, _ALL_GATHER = range(3)  # ExchangeCall::Kind in csrc/job/exchange/call.h.
# Bytes or an array of just the limit may have this much of a pickle around them.
_WRAPPING_BYTES = 4096

_sessions: dict[int, object] = {}  # By the id of a store, for as long as it lives.
os.register_at_fork(after_in_child=_sessions.clear)


def barrier(*, timeout: Timeout = 1800, store: KeyValueStore | None = None) -> None:
    """Returns once every replica of the job has called it.

    Args:
        timeout: Seconds to wait for the others, or None for no limit.
        store: Carries the exchange in place of the job's usual store. Pass the same object each
            time.

    Raises:
        DeadlineExceededError: Names the ranks that had not arrived. The call counts as not made.
        UnavailableError: If a rank on this host has returned or died, or the store is lost.
        FailedPreconditionError: If a rank made another call, or hosts disagree about the job.
    """
    _exchange(_BARRIER, 0, b"", timeout, store)


def broadcast(
    value: T | None = None,
    source: int = 0,
    *,
    timeout: Timeout = 1800,
    store: KeyValueStore | None = None,
) -> T:
    """Returns, on every replica, the `value` of the one whose global ordinal is `source`.

    The value may pickle to at most 64 MiB. The rest is as for `barrier`.
    """
    ordinal, _, count = native._member()
    if not hasattr(source, "__index__") or not 0 <= source < count:
        raise InvalidArgumentError(f"source={source!r} must be a rank from 0 to {count - 1}.")
    is_source = ordinal == source
    values = _exchange(_BROADCAST, source, _dumps(value) if is_source else b"", timeout, store)
    return value if is_source else pickle.loads(values[source])  # type: ignore[return-value]


def all_gather(value: T, *, timeout: Timeout = 1800, store: KeyValueStore | None = None) -> list[T]:
    """Returns every replica's `value`, in ordinal order.

    Each may pickle to at most 64 MiB. The rest is as for `barrier`.
    """
    values = _exchange(_ALL_GATHER, 0, _dumps(value), timeout, store)
    return [pickle.loads(pickled) if pickled else value for pickled in values]


def means_lost_peer(error: BaseException) -> bool:
    """Whether it is what an exchange raises in the peers of a worker that has failed."""
    pattern = r"cannot finish: rank \d+ (was killed|has exited with status [1-9])"
    return isinstance(error, UnavailableError) and bool(re.search(pattern, error.message))


def _exchange(
    kind: int, source: int, pickled: bytes, timeout: Timeout, store: KeyValueStore | None
) -> list[bytes]:
    """The caller's own entry is empty."""
    seconds = _seconds(timeout)
    if store is None:
        store = stores.usual()
    session = None if store is None else _session(store)
    return native._exchange(kind, source, pickled, seconds, store, session)


def _seconds(timeout: Timeout) -> float:
    if isinstance(timeout, timedelta):
        return timeout.total_seconds()
    try:
        return math.inf if timeout is None else float(timeout)
    except (TypeError, ValueError, OverflowError):
        raise InvalidArgumentError(f"timeout={timeout!r} is not a number of seconds.") from None


def _session(store: KeyValueStore) -> object:
    if id(store) not in _sessions:
        if not isinstance(store, KeyValueStore):
            raise InvalidArgumentError(
                f"store must be a pjrt_bridge.KeyValueStore, not a {type(store).__name__}.",
                "Wrap one of torch's in pjrt_bridge.integrations.torch.TorchStore.",
            )
        weakref.finalize(store, _sessions.pop, id(store), None).atexit = False
        _sessions.setdefault(id(store), native._new_session())
    return _sessions[id(store)]


def _dumps(value: Any) -> bytes:
    # Memory that states its size is refused before it is copied.
    stated = len(value) if isinstance(value, (bytes, bytearray, str)) else _nbytes(value)
    if stated > native._MAX_EXCHANGE_BYTES:
        native._refuse_length(stated)
    try:
        pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        pickled = _dumps_by_value(value)
    if len(pickled) > max(native._MAX_EXCHANGE_BYTES, stated + _WRAPPING_BYTES):
        native._refuse_length(len(pickled))
    return pickled


def _nbytes(value: Any) -> int:
    size = value.nbytes if hasattr(type(value), "nbytes") else 0
    return size if isinstance(size, int) else 0


def _dumps_by_value(value: Any) -> bytes:
    """Second, because it would give the other ranks a copy of a script's class, not their own."""
    import cloudpickle

    try:
        pickled: bytes = cloudpickle.dumps(value)
    except Exception as error:
        raise InvalidArgumentError(
            f"Cannot pickle the {type(value).__name__} to exchange: {error}",
            "Exchange plain data, such as numbers, strings and arrays.",
        ) from error
    return pickled

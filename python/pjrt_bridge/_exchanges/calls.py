"""`barrier`, `broadcast` and `all_gather`: pickles, over the core's exchange of bytes.

A signal handler or an unpickler may raise after a call has counted for the other ranks. The core
must hear of that, or it would take a retry for the next call. So each of the three returns from
inside a `try` of its own, and calls no Python code before it tells the core: a shared helper would
let a handler run between the helper's `try` and the caller.
"""

import contextlib
import functools
import math
import os
import pickle
import sys
import weakref
from datetime import timedelta
from typing import Any, TypeVar

from pjrt_bridge import native
from pjrt_bridge._errors import Error, InvalidArgumentError
from pjrt_bridge._exchanges import stores
from pjrt_bridge._extension import KeyValueStore

T = TypeVar("T")
Timeout = float | timedelta | None

_BARRIER, _BROADCAST, _ALL_GATHER = range(3)  # ExchangeCall::Kind in csrc/job/exchange/call.h.
# Bytes or an array of just the limit may have this much of a pickle around them.
_WRAPPING_BYTES = 4096

# By the id of a store: its session, and a weak reference that removes the entry when it dies.
_sessions: dict[int, tuple[object, object]] = {}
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
        FailedPreconditionError: If a rank made another call, the ranks may be at different steps,
            hosts disagree about the job, or this process is a rank's child.
    """
    values: list[Any] = []
    try:
        return _exchange(_BARRIER, 0, (), timeout, store, values)
    except BaseException:
        if values:
            native._note_result_lost()
        raise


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
    values: list[Any] = []
    try:
        _exchange(_BROADCAST, source, (value,) if is_source else (), timeout, store, values)
        values[source] = value if is_source else pickle.loads(values[source])
        return values[source]  # type: ignore[no-any-return]
    except BaseException:
        if values:
            native._note_result_lost()
        raise


def all_gather(value: T, *, timeout: Timeout = 1800, store: KeyValueStore | None = None) -> list[T]:
    """Returns every replica's `value`, in ordinal order.

    Each may pickle to at most 64 MiB. The rest is as for `barrier`.
    """
    values: list[Any] = []
    try:
        _exchange(_ALL_GATHER, 0, (value,), timeout, store, values)
        for ordinal in range(len(values)):
            values[ordinal] = pickle.loads(values[ordinal]) if values[ordinal] else value
        return values
    except BaseException:
        if values:
            native._note_result_lost()
        raise


def means_lost_peer(error: BaseException) -> bool:
    """Whether it is what an exchange raises in the peers of a worker that has failed."""
    return vars(error).get("_peer_failed") is True


def forget_rounds() -> None:
    """Makes the next exchange through any store begin afresh, whatever was cut short.

    Every process of the job must call it, while none of its replicas is in an exchange. The
    launch's own store keeps nothing in a process: `native._restart_exchanges` restarts that one.
    """
    _sessions.clear()


def _exchange(
    kind: int,
    source: int,
    own: tuple[object, ...],
    timeout: Timeout,
    store: KeyValueStore | None,
    values: list[bytes],
) -> None:
    """Fills `values` if the call counts, even if it then raises. The caller's own is empty.

    `own` holds the value that it brings, if any.
    """
    seconds = _seconds(timeout)
    if store is None:
        store = stores.usual()
    session = None if store is None else _session(store)
    try:
        line = sys._getframe(2).f_lineno or 0
    except ValueError:  # No Python code made the call, as when it is an exit handler.
        line = 0
    try:
        pickled = _dumps(*own) if own else b""
    except InvalidArgumentError:  # If the program goes on, the core must know that it skipped one.
        with contextlib.suppress(Error):
            native._exchange(kind, source, None, seconds, store, session, line, values)
        values.clear()
        raise
    native._exchange(kind, source, pickled, seconds, store, session, line, values)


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
        remover = weakref.ref(store, functools.partial(_sessions.pop, id(store)))
        _sessions.setdefault(id(store), (native._new_session(), remover))
    return _sessions[id(store)][0]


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

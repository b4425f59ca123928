"""Queues, locks, pipes and the like, which travel as they do to a child of multiprocessing.

This file holds every use that pickling makes of multiprocessing's private names.
"""

import contextlib
import os
import socket
import sys
from collections.abc import Callable, Iterator
from multiprocessing import context, reduction
from typing import Any

from pjrt_bridge import _frameworks
from pjrt_bridge._frameworks.framework import RefusedError
from pjrt_bridge._launcher.wire.parcel import Parcel

_CONTEXT = 'multiprocessing.get_context("spawn")'
# By the start of an object's module, what to use in its place.
_ADVICE = {
    "multiprocessing.pool": "Make the pool in the worker that uses it.",
    "multiprocessing.managers": "Pass a proxy, such as manager.dict(), and not the manager itself.",
    "multiprocessing": f"Make it with {_CONTEXT}, as in .Queue(), and pass it as an argument.",
    "_thread": f"It works within one process. To share one, use {_CONTEXT}.Lock().",
    "threading": f"It works within one process. {_CONTEXT} has Event, Condition and the rest.",
    "queue": f"It works within one process. To share one, use {_CONTEXT}.Queue().",
    "_queue": f"It works within one process. To share one, use {_CONTEXT}.SimpleQueue().",
    "_io": "Pass the file's path, and open it where it is used.",
    "mmap": "Pass a multiprocessing.shared_memory.SharedMemory, or the file's path.",
}
# By their modules, the classes that one process holds or waits in, and that its death does not
# release. Every queue, event and synchronized value of a context contains a SemLock.
_HELD = {
    "multiprocessing.synchronize": ("SemLock",),
    "multiprocessing.managers": ("AcquirerProxy", "BarrierProxy"),
}


def advice(value: object) -> str | None:
    module = f"{type(value).__module__}."
    return next((text for name, text in _ADVICE.items() if module.startswith(f"{name}.")), None)


def _is_endpoint(obj: object) -> bool:
    connection = sys.modules.get("multiprocessing.connection")
    return issubclass(type(obj), (socket.socket, getattr(connection, "Connection", socket.socket)))


def _refuse_if_held(kind: type) -> None:
    if any(base.__name__ in _HELD.get(base.__module__, ()) for base in kind.__mro__):
        raise RefusedError(
            "with max_restarts, a worker that is killed while it uses this could leave it locked "
            "for the next ones.",
            f"Use a Manager's queue, event or dict, as in {_CONTEXT}.Manager().Queue(), or a Value "
            "or Array with lock=False. In a worker, read such a queue with get_nowait(): a killed "
            "worker's get() still takes the next item. For a lock use fcntl.flock on a file, and "
            "for a barrier pb.barrier().",
        )


def refuse_endpoints(obj: object) -> Any:
    """A reducer for what is not an argument. A Connection would pickle as a bare number."""
    if _is_endpoint(obj):
        raise TypeError("only an argument can carry a descriptor")
    return NotImplemented


class Spawning:
    """Stands for the child that multiprocessing is starting, while it pickles the arguments."""

    def __init__(
        self,
        parcel: Parcel,
        descriptor_at: Callable[[int], object],
        shares_all: bool,
        restarts: bool,
    ) -> None:
        self._parcel = parcel
        self._shares_all = shares_all
        self._restarts = restarts
        self._is_at_endpoint = False
        self.DupFd = descriptor_at

    @contextlib.contextmanager
    def in_effect(self) -> Iterator[None]:
        before = context.get_spawning_popen()
        context.set_spawning_popen(self)  # type: ignore[arg-type]
        try:
            yield
        finally:
            context.set_spawning_popen(before)

    def duplicate_for_child(self, descriptor: int) -> int:
        # The caller may close a pipe or socket at once, so that is duplicated. Any other descriptor
        # stays open, since the parcel keeps its owner alive.
        if self._is_at_endpoint:
            return self._parcel.add(os.dup(descriptor), owned=True)
        os.fstat(descriptor)
        return self._parcel.add(descriptor, owned=False)

    def reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if self._restarts:
            _refuse_if_held(kind)
        self._is_at_endpoint = _is_endpoint(obj)
        if kind.__module__.startswith("multiprocessing.") and not self._is_at_endpoint:
            self._parcel.kept.append(obj)  # Freeing it would remove what the workers look up.
            if hasattr(obj, "_semlock") and obj._semlock.name is None:
                raise TypeError('it was made for children that "fork" starts')
        reducer = reduction.ForkingPickler._extra_reducers.get(kind)  # type: ignore[attr-defined]
        if reducer is None or kind.__module__ in ("builtins", "functools"):
            return NotImplemented
        if reducer.__module__ == "multiprocessing.sharedctypes" and not hasattr(obj, "_wrapper"):
            return NotImplemented  # A shared value has had this type, but this one is plain.
        if _frameworks.describes(reducer.__module__) and not self._shares_all:
            return NotImplemented  # It would move the caller's tensor into shared memory.
        if not self._is_at_endpoint:
            self._parcel.kept.append(obj)
        return reducer(obj)

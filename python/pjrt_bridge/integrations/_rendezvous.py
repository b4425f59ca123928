"""The torch store in which a job's processes meet."""

import contextlib
import os
import threading
import time
import uuid
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from pjrt_bridge import native
from pjrt_bridge._errors import DeadlineExceededError
from pjrt_bridge._frameworks.torch import stores
from pjrt_bridge._launcher import processes
from pjrt_bridge._launcher.directory import VARIABLE, Lasting

_lock = threading.Lock()
_stores: dict[int, dist.Store] = {}  # By pid: a forked child cannot share a connection.


def job_store(timeout: timedelta) -> dist.Store:
    """Opens no port if one of our launches on one host holds the whole job."""
    with _lock:
        if os.getpid() not in _stores:
            _stores[os.getpid()] = _open(timeout)
        return _stores[os.getpid()]


def _open(timeout: timedelta) -> dist.Store:
    place = native.placement()
    store: dist.Store
    if place.process_count == 1:
        store = dist.HashStore()
    elif place.source == "pjrt-bridge" and place.host_count == 1:
        store = dist.FileStore(_store_file(place.process_index), -1)
    else:
        with processes.changed_environment(native._rendezvous()):
            rank, size = place.process_index, place.process_count
            store = next(dist.rendezvous("env://", rank, size, timeout=timeout))[0]
        if stores.served_by_torchrun():
            store = dist.PrefixStore(_agree_on_prefix(store, rank, size, timeout), store)
    store.set_timeout(timeout)
    return store


def _agree_on_prefix(store: dist.Store, rank: int, size: int, timeout: timedelta) -> str:
    """A prefix that no earlier attempt of the job has used.

    Hosts count restarts differently, and any key may be a dead attempt's. So each rank posts a new
    token, and rank 0 answers whatever it finds until every rank has confirmed the answer.
    """
    token = f"pjrt-bridge/{uuid.uuid4()}"
    if rank != 0:
        store.set(f"pjrt-bridge/asks/{rank}", token)
        prefix = store.get(token).decode()
        store.set(f"{prefix}/confirmed/{rank}", "")
        return prefix
    give_up_at = time.monotonic() + timeout.total_seconds()
    waiting = [*range(1, size)]
    while waiting := [n for n in waiting if not store.check([f"{token}/confirmed/{n}"])]:
        if time.monotonic() > give_up_at:
            raise DeadlineExceededError(
                f"Rank {waiting[0]} did not join the job within {timeout}.",
                "Look for its error on its own host.",
            )
        for key in (f"pjrt-bridge/asks/{n}" for n in waiting):
            if store.check([key]):
                store.set(store.get(key).decode(), token)
        time.sleep(0.01)
    return token


def _store_file(rank: int) -> str:
    """Under `run --exec`, a rank may be several programs in turn. The nth of each share a file."""
    directory, turn = Path(Lasting(os.environ[VARIABLE])), 0
    while (marker := directory / f"torch-store-{turn}-rank-{rank}").exists():
        turn += 1
    marker.touch()
    return str(directory / f"torch-store-{turn}")


def loopback_on_one_host() -> contextlib.AbstractContextManager[None]:
    """Keeps the groups made meanwhile off the network, unless the user has chosen an interface."""
    place = native.placement()
    # Under "env" the host count may be a guess.
    alone = place.host_count == 1 and place.source != "env"
    names = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if alone else ()
    return processes.changed_environment({name: os.environ.get(name, "lo") for name in names})

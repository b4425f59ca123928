"""The torch store in which a job's processes meet."""

import contextlib
import os
import threading
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from pjrt_bridge import native
from pjrt_bridge._launcher import processes
from pjrt_bridge._launcher.launch import LAUNCH_DIRECTORY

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
    store.set_timeout(timeout)
    return store


def _store_file(rank: int) -> str:
    """Under `run --exec`, a rank may be several programs in turn. The nth of each share a file."""
    directory, turn = Path(os.environ[LAUNCH_DIRECTORY]), 0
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

"""Keeps a launch across hosts from reading what an earlier one left in torch's store."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from pjrt_bridge._errors import DeadlineExceededError

# Set across hosts: how many such launches the caller had made before. Every host counts alike.
LAUNCH_NUMBER = "PJRT_BRIDGE_LAUNCH_NUMBER"

_LAUNCH_KEY = "pjrt-bridge/launch"
_RETRY_SECONDS = 0.25


def served_by_torchrun(environment: Mapping[str, str] = os.environ) -> bool:
    """Whether the job's store is torchrun's, which outlives a launch and a restart."""
    return environment.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def keep_launches_apart(distributed: Any) -> None:
    if LAUNCH_NUMBER not in os.environ:
        return
    number = int(os.environ[LAUNCH_NUMBER])
    if served_by_torchrun():  # A group's keys follow its number.
        distributed.distributed_c10d._world.group_count += number * 10**5
        return
    rendezvous: Any = sys.modules["torch.distributed.rendezvous"]
    rendezvous._create_c10d_store = functools.partial(
        _open_store_of_launch, number, rendezvous._create_c10d_store, distributed.DistNetworkError
    )


def _open_store_of_launch(
    number: int,
    create: Callable[..., Any],
    connection_lost: type[Exception],
    hostname: str,
    port: int,
    rank: int,
    world_size: int,
    timeout: timedelta,
    *more: object,
) -> Any:
    """Rank 0 may still serve the last launch on this port, as when it saves a checkpoint."""
    connect = functools.partial(create, hostname, port, rank, world_size, timeout, *more)
    if rank == 0:
        store = connect()
        store.set(_LAUNCH_KEY, str(number))
        return store
    if number == 0:
        return connect()
    give_up_at = time.monotonic() + timeout.total_seconds()
    while time.monotonic() < give_up_at:
        with contextlib.suppress(connection_lost):
            store = connect()
            if int(store.get(_LAUNCH_KEY)) == number:
                return store
        time.sleep(_RETRY_SECONDS)
    raise DeadlineExceededError(
        f"Rank 0 did not begin launch {number + 1} of this job at {hostname}:{port} "
        f"within {timeout}.",
        "Look for its error on its own host. Every host must make the same launches.",
    )

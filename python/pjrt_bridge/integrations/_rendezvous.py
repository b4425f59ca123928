"""The torch store in which a job's processes meet."""

import contextlib
import os
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from pjrt_bridge import native
from pjrt_bridge._frameworks.torch.job_store import fresh_part, fresh_prefix, of_job
from pjrt_bridge._launcher.system import variables
from pjrt_bridge._launcher.system.directory import VARIABLE, Lasting


def job_store(timeout: timedelta) -> dist.Store:
    """Waits for every replica to call it, and gives them keys that nobody has used.

    Opens no port if one of our launches on one host holds the whole job.
    """
    _, position, count = native._member()
    store: dist.Store
    if native._needs_store():
        store = fresh_part(of_job().twin(), position, count, timeout)
    elif count > 1:
        directory = Path(Lasting(os.environ[VARIABLE]))
        name = Path(fresh_prefix(None, position, count, timeout)).name
        store = dist.FileStore(str(directory / f"torch-{name}"), -1)
    else:
        store = dist.HashStore()
    store.set_timeout(timeout)
    return store


def loopback_variables() -> dict[str, str]:
    """They keep a job on one host off the network, unless the user has chosen an interface."""
    alone = native.placement().host_count == 1 and not native._hosts_are_guessed()
    names = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if alone else ()
    return {name: os.environ.get(name, "lo") for name in names}


def loopback_on_one_host() -> contextlib.AbstractContextManager[None]:
    """For the groups that are made meanwhile."""
    return variables.changed_environment(loopback_variables())

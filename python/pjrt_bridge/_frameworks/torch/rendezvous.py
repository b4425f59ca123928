"""Our one change to how torch's processes meet: the function that makes their TCP store.

| Where | The ranks |
|---|---|
| At the port of a job whose server outlives a launch | Agree on keys that nobody has used |
| On this host | Connect as soon as rank 0 listens. torch would sleep for half a second. |
| In `init_process_group` | Keep clear of an earlier group's keys. See `regrouping`. |
"""

import contextlib
import functools
import inspect
import os
import socket
import sys
import time
import traceback
from typing import Any

from pjrt_bridge._frameworks.framework import lacking, required
from pjrt_bridge._frameworks.torch import regrouping
from pjrt_bridge._job_variables import LAUNCH_IDENTITY

MODULE = "torch.distributed.rendezvous"

# Ports at which this process has used the job's store, whose server then lives on.
job_ports: set[str] = set()

_PARAMETERS = ("hostname", "port", "rank", "world_size", "timeout")
_THIS_HOST = ("127.0.0.1", "::1", "localhost")
_SECONDS_TO_WATCH = 2  # After that, torch's own retries take over.


def remedy(rendezvous: Any) -> None:
    create = required(rendezvous, "_create_c10d_store")
    signature = inspect.signature(create)
    for name in {*_PARAMETERS} - {*signature.parameters}:
        raise lacking(f"the parameter {name} of {MODULE}._create_c10d_store")
    if LAUNCH_IDENTITY in os.environ:
        job_ports.add(os.environ.get("MASTER_PORT", ""))

    @functools.wraps(create)
    def create_store(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        host, port, rank, size, timeout = map(given.arguments.__getitem__, _PARAMETERS)

        def connect() -> Any:
            if rank != 0 and host in _THIS_HOST and 0 < port < 1 << 16:
                _wait_until_listening(host, port)
            return create(*args, **kwargs)

        # Without a rank and a size, as for dynamic RPC, there is no telling who must come.
        if not 0 <= rank < size:
            return connect()
        # At any other port there may be processes that are not ours.
        if job_ports and str(port) in {*job_ports, os.environ.get("MASTER_PORT", "").strip()}:
            from pjrt_bridge._frameworks.torch.job_store import TcpStore, fresh_part

            return fresh_part(TcpStore(host, port, rank == 0), rank, size, timeout)
        if not _is_for_a_group():
            return connect()
        return regrouping.meet(connect, f"{host}:{port}", rank, size, timeout)

    rendezvous._create_c10d_store = create_store


def _is_for_a_group() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_name == "init_process_group" for frame, _ in frames)


def _wait_until_listening(host: str, port: int) -> None:
    give_up_at = time.monotonic() + _SECONDS_TO_WATCH
    address = "::1" if host == "::1" else "127.0.0.1", port
    with contextlib.suppress(OSError):
        while time.monotonic() < give_up_at:
            with socket.socket(socket.AF_INET6 if host == "::1" else socket.AF_INET) as probe:
                probe.settimeout(_SECONDS_TO_WATCH)
                with contextlib.suppress(ConnectionRefusedError):
                    return probe.connect(address)
            time.sleep(0.002)
    return None

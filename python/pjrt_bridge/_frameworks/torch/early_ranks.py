"""Spares a rank that reaches torch's TCP store before rank 0 does a wait of about half a second.

torch sleeps that long after a refused connection. Warm workers start within milliseconds of each
other, so it would happen on every other launch, and take longer than all the rest.
"""

import contextlib
import functools
import socket
import time
from typing import Any

from pjrt_bridge._frameworks.framework import required

_THIS_HOST = ("127.0.0.1", "::1", "localhost")
_SECONDS_TO_WATCH = 2  # After that, torch's own retries take over.


def wait_for_rank_zero(rendezvous: Any) -> None:
    create_store = required(rendezvous, "_create_c10d_store")

    @functools.wraps(create_store)
    def create_once_served(hostname: str, port: int, rank: int, *args: Any, **kwargs: Any) -> Any:
        if rank != 0 and hostname in _THIS_HOST and 0 < port < 1 << 16:
            _wait_until_listening(hostname, port)
        return create_store(hostname, port, rank, *args, **kwargs)

    rendezvous._create_c10d_store = create_once_served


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

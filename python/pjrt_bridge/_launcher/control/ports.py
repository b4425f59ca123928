"""The port on which a job's workers meet. Nothing here listens on it."""

import contextlib
import random
import socket
from collections.abc import Iterator

from pjrt_bridge._errors import InvalidArgumentError, UnavailableError

# Below those that Linux gives to outgoing connections, so none takes it before rank 0 binds it.
_CANDIDATES = range(20000, 29000)
_ATTEMPTS = 500


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True


@contextlib.contextmanager
def reserve() -> Iterator[int]:
    """A free port that no other launch on this host, from any process, gets meanwhile."""
    unclaimed = None
    with socket.socket(socket.AF_UNIX) as claim:
        for _ in range(_ATTEMPTS):
            port = random.SystemRandom().choice(_CANDIDATES)  # The global state is the user's.
            if not _is_free(port):
                continue
            try:
                claim.bind(f"\0pjrt-bridge-port-{port}")
            except OSError:
                unclaimed = port
                continue
            yield port
            return
    if unclaimed:  # Another user may have bound every name. That must not prevent a launch.
        yield unclaimed
        return
    raise UnavailableError(
        f"Found no free port from {_CANDIDATES[0]} to {_CANDIDATES[-1]}.",
        'Name one, with env={"MASTER_PORT": ...}.',
    )


def check_free(text: str) -> None:
    if not (text.strip().isdecimal() and 0 < int(text) < 65536):
        raise InvalidArgumentError(f"MASTER_PORT={text!r} is not a port from 1 to 65535.")
    if not _is_free(int(text)):
        raise UnavailableError(
            f"MASTER_PORT {text.strip()} is taken on this host.",
            "End the job that holds it, or set another MASTER_PORT on every host.",
        )

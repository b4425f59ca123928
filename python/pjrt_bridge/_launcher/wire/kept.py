"""Where a template that is kept warm listens, and whom it and its callers will speak to.

An address is an abstract socket's name, so there is no file, and it goes when its template does.
Anyone may connect to such a name, or take it. So each side checks the other before it reads a byte.
"""

import contextlib
import os
import socket
import struct
import zlib

from pjrt_bridge._launcher.system import confinement
from pjrt_bridge._launcher.wire.channel import Channel

# How many templates of one recipe may be kept, for jobs that cannot share one.
_MOST_TEMPLATES = 4
_PEER = struct.Struct("iII")  # Its pid, user and group.


def addresses(recipe: object) -> tuple[str, ...]:
    digest = zlib.crc32(repr(recipe).encode(errors="backslashreplace"))
    return tuple(f"\0pjrt-bridge-template-{digest:08x}-{n}" for n in range(_MOST_TEMPLATES))


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


def listen(candidates: tuple[str, ...]) -> socket.socket | None:
    """At the first that is free."""
    listener = _new_socket()
    for address in candidates:
        with contextlib.suppress(OSError):
            listener.bind(address)
            listener.listen()
            return listener
    listener.close()
    return None


def accept(listener: socket.socket) -> tuple[Channel, int] | None:
    with contextlib.suppress(OSError), listener.accept()[0] as connection:
        return _if_trusted(connection)
    return None


def connect(address: str) -> tuple[Channel, int] | None:
    """Never waits."""
    with contextlib.suppress(OSError), _new_socket() as connection:
        connection.setblocking(False)
        connection.connect(address)
        return _if_trusted(connection)
    return None


def _if_trusted(connection: socket.socket) -> tuple[Channel, int] | None:
    """The channel and the peer's pid, if it is this user's and within the same walls."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
    pid, user, _ = _PEER.unpack(credentials)
    if user != os.geteuid() or confinement.walls(pid) != confinement.walls():
        return None
    return Channel(connection.detach()), pid

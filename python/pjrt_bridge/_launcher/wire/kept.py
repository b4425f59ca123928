"""Where a template that is kept warm listens, and whom it and its callers will speak to.

An address is an abstract socket's name, so there is no file, and it goes when its template does.
Anyone may connect to such a name, or take it. So each side checks the other before any message.

gVisor answers SO_PEERCRED with the asker's own identity. There a caller finds the template's pid in
`listing`, and sends a greeting that carries its own credentials.
"""

import contextlib
import os
import socket
import struct
import zlib

from pjrt_bridge._launcher.system import confinement
from pjrt_bridge._launcher.wire import listing
from pjrt_bridge._launcher.wire.channel import Channel

# How many templates of one recipe may be kept, for jobs that cannot share one.
_MOST_TEMPLATES = 4
_PEER = struct.Struct("iII")  # Its pid, user and group.
_SECONDS_TO_GREET = 1


def addresses(recipe: object) -> tuple[str, ...]:
    digest = zlib.crc32(repr(recipe).encode(errors="backslashreplace"))
    return tuple(f"\0pjrt-bridge-template-{digest:08x}-{n}" for n in range(_MOST_TEMPLATES))


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


def listen(candidates: tuple[str, ...]) -> socket.socket | None:
    """Listens at the first address that is free. None if all are taken."""
    listener = _new_socket()
    for address in candidates:
        with contextlib.suppress(OSError):
            listener.bind(address)
            listener.listen()
            return listener
    listener.close()
    return None


def address_of(listener: socket.socket) -> str:
    return os.fsdecode(listener.getsockname())


def accept(listener: socket.socket) -> tuple[Channel, int] | None:
    with contextlib.suppress(OSError), listener.accept()[0] as connection:
        return _if_trusted(connection, _peer(connection) or _greeter(connection))
    return None


def connect(address: str) -> tuple[Channel, int] | None:
    """Never waits."""
    with contextlib.suppress(OSError), _new_socket() as connection:
        connection.setblocking(False)
        connection.connect(address)
        return _if_trusted(connection, _peer(connection) or _greet(connection, address))
    return None


def _peer(connection: socket.socket) -> bytes | None:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
    return None if _PEER.unpack(credentials)[0] == os.getpid() else credentials


def _greet(connection: socket.socket, address: str) -> bytes | None:
    own = os.geteuid(), os.getegid()
    for pid, state in listing.templates().items():
        if state.address == address:
            credentials = socket.SOL_SOCKET, socket.SCM_CREDENTIALS, _PEER.pack(os.getpid(), *own)
            connection.sendmsg([b"\0"], [credentials])
            return _PEER.pack(pid, *own)
    return None


def _greeter(connection: socket.socket) -> bytes | None:
    connection.settimeout(_SECONDS_TO_GREET)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
    _, extras, _, _ = connection.recvmsg(1, socket.CMSG_SPACE(_PEER.size))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, False)
    return next((data for _, kind, data in extras if kind == socket.SCM_CREDENTIALS), None)


def _if_trusted(connection: socket.socket, credentials: bytes | None) -> tuple[Channel, int] | None:
    """The channel and the peer's pid, if it is this user's and has the same `confinement.walls`."""
    if credentials is None:
        return None
    pid, user, _ = _PEER.unpack(credentials)
    if user != os.geteuid() or confinement.walls(pid) != confinement.walls():
        return None
    return Channel(connection.detach()), pid

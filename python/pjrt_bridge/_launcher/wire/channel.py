"""Pickled messages and descriptors over a socket pair that several processes may write to.

A message is one packet, so it arrives whole or not at all, however its sender dies. A large one
travels in a memory file, so sending never waits for a reader to take gigabytes.
"""

import array
import contextlib
import os
import pickle
import select
import socket
import struct
from collections.abc import Sequence
from typing import BinaryIO

from pjrt_bridge._errors import StatusCode, make_error
from pjrt_bridge._launcher.system import memory_files

_PACKET_SIZE = 16384
_MOST_DESCRIPTORS = 250  # Linux allows 253 in a packet.
_IN_FILE = b"in a file"
_IN_SOCKET = b"in a socket"
_ROOM_FOR_DESCRIPTORS = socket.CMSG_SPACE((_MOST_DESCRIPTORS + 1) * array.array("i").itemsize)
# As plain numbers, since an operation on an enum's flags takes longer than the system call.
_QUIETLY, _CLOSE_ON_EXEC = int(socket.MSG_NOSIGNAL), int(socket.MSG_CMSG_CLOEXEC)
_LOST_DESCRIPTORS = int(socket.MSG_CTRUNC)


def memory_file() -> BinaryIO:
    """A file with no name, which is gone once nobody has it open."""
    return open(memory_files.create(), "w+b")


def read_and_close(descriptor: int) -> bytes:
    with open(descriptor, "rb", buffering=0) as file:
        file.seek(0)
        return file.readall()


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.settimeout(None)  # Whatever socket.setdefaulttimeout() says.
        self._socket.set_inheritable(False)

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        first, second = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        return cls(first.detach()), cls(second.detach())

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def hang_up(self) -> None:
        """Ends the peer's input, even if a forked child has a copy of this socket."""
        self._socket.shutdown(socket.SHUT_WR)

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        """Does nothing if the peer is gone: `receive` reports that."""
        if len(descriptors) > _MOST_DESCRIPTORS:
            self._send_in_socket(message, descriptors)
            return
        packet = pickle.dumps(message)
        if len(packet) <= _PACKET_SIZE:
            self._send(packet, descriptors)
            return
        with memory_file() as file:
            file.write(packet)
            file.flush()
            self._send(_IN_FILE, [*descriptors, file.fileno()])

    def ring(self) -> None:
        """Wakes the peer, whose `receive` returns the message 0. Never waits."""
        with contextlib.suppress(BlockingIOError, ConnectionError):
            self._socket.send(b"\0", socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def _send_in_socket(self, message: object, descriptors: Sequence[int]) -> None:
        """Queues the descriptors in batches on a new socket, and sends that in the one packet."""
        near, far = Channel.pair()
        with contextlib.closing(far):
            with contextlib.closing(near):
                near._socket.setblocking(False)  # Nobody reads it yet.
                for first in range(0, len(descriptors), _MOST_DESCRIPTORS):
                    batch = descriptors[first : first + _MOST_DESCRIPTORS]
                    near.send(() if first else message, batch)
            self._send(_IN_SOCKET, [far.fileno()])

    def _send(self, packet: bytes, descriptors: Sequence[int]) -> None:
        try:
            if descriptors:
                rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))
                self._socket.sendmsg([packet], [rights], _QUIETLY)
            else:
                self._socket.send(packet, _QUIETLY)
        except ConnectionError:
            return

    def limit_waits(self, seconds: float) -> None:
        """From now on `receive` raises BlockingIOError after so long. Unlike `wait`, this adds no
        system call to each message.
        """
        limit = struct.pack("ll", int(seconds), int(seconds % 1 * 1e6))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, limit)

    def wait(self, seconds: float | None) -> bool:
        """Whether `receive` would now return at once."""
        poller = select.poll()
        poller.register(self, select.POLLIN)
        return bool(poller.poll(None if seconds is None else min(seconds * 1000, 2**31 - 1)))

    def has_hung_up(self) -> bool:
        """Whether the peer will send no more, though its earlier messages may be waiting."""
        poller = select.poll()
        poller.register(self, select.POLLRDHUP)
        return bool(poller.poll(0))

    def receive(self) -> tuple[object, list[int]]:
        """The next message and its descriptors. A bare byte is an int; the end is None."""
        try:
            packet, rights, flags, _ = self._socket.recvmsg(
                _PACKET_SIZE, _ROOM_FOR_DESCRIPTORS, _CLOSE_ON_EXEC
            )
        except ConnectionResetError:
            # The peer closed with messages unread. What it had sent can still be received.
            return self.receive()
        descriptors = array.array("i", rights[0][2]).tolist() if rights else []
        if flags & _LOST_DESCRIPTORS:
            for descriptor in descriptors:
                os.close(descriptor)
            raise make_error(
                StatusCode.RESOURCE_EXHAUSTED,
                "The launch needs more open files than this process may have.",
                "Raise the limit with `ulimit -n`, or start fewer workers.",
            )
        if len(packet) <= 1:
            return (packet[0] if packet else None), []
        if packet == _IN_SOCKET:
            with contextlib.closing(Channel(descriptors[0])) as batches:
                message, received = batches.receive()
                while batch := batches.receive()[1]:
                    received += batch
            return message, received
        if packet == _IN_FILE:
            packet = read_and_close(descriptors.pop())
        return pickle.loads(packet), descriptors

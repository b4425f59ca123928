"""Brings up loopback in a new network namespace, then runs its arguments there."""

import fcntl
import os
import socket
import struct
import sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1

with socket.socket() as control:
    fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.execvp(sys.argv[1], sys.argv[1:])

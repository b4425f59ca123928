"""In a network namespace: takes away 127.0.0.1, then has two workers meet."""

import fcntl
import os
import socket
import struct

import pjrt_bridge as pb

SIOCSIFADDR = 0x8916


def meet(rank):
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    socket.create_server(address, family=socket.AF_INET6, reuse_port=True).close()
    return address[0]


if __name__ == "__main__":
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFADDR, struct.pack("16sH22x", b"lo", socket.AF_INET))
    print(pb.spawn(meet, nprocs=2))

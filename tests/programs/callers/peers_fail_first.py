"""Rank 1 cuts its connections, waits until its peers have failed, then raises or is killed."""

import atexit
import os
import signal
import socket
import sys

import psutil
import torch
import torch.distributed as dist

import pjrt_bridge as pb
from support.caller import HERE, spawn
from support.workers import announce, await_file


def work(rank):
    dist.init_process_group("gloo")
    dist.barrier()
    if rank != 1:
        atexit.register(announce, HERE / str(rank))
        return dist.recv(torch.ones(1), 1)
    for connection in psutil.Process().net_connections():
        if connection.status == "ESTABLISHED":
            socket.fromfd(connection.fd, connection.family, connection.type).shutdown(2)
    await_file(HERE / "0", HERE / "2")
    if sys.argv[1] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    raise ValueError("the real cause")


if __name__ == "__main__":
    try:
        spawn(work, nprocs=3, grace_period=60)
    except pb.WorkerError as error:
        print(error.rank, str(error).count("by peer"))

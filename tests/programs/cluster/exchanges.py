"""Scenarios for exchanges. Run as a script, it launches one and prints this task's results."""

import ast
import dataclasses
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pjrt_bridge as pb
from support.workers import announce, await_file


@dataclasses.dataclass
class Metrics:
    rank: int


def failure(call, *args, **options):
    try:
        call(*args, **options)
    except pb.Error as error:
        return f"{type(error).__name__}: {error.message}"


def basics(rank):
    last = pb.world_size() - 1
    pb.barrier()
    assert pb.all_gather(Metrics(rank)) == [Metrics(n) for n in range(last + 1)]
    assert pb.broadcast(lambda: rank, source=last)() == last
    assert pb.broadcast(None if rank == 0 else threading.Lock()) is None
    for size in (0, 4000, 4100, 3 << 20, 1):
        values = pb.all_gather(bytes([rank]) * (size + rank))
        assert values == [bytes([n]) * (size + n) for n in range(last + 1)]
    for step in range(50):
        assert pb.broadcast((rank, step), step % (last + 1)) == (step % (last + 1), step)
    return pb.all_gather(rank)


def late(rank, directory):
    """Rank 1 times out alone, and then all go on as if it had not called."""
    pb.barrier()
    gave_up = Path(directory, "gave-up")
    if rank == 1:
        message = failure(pb.all_gather, "withdrawn", timeout=0.3)
        announce(gave_up)
    else:
        message = await_file(gave_up) and None
    return message, pb.broadcast(rank, 1), pb.all_gather(rank)


def other_call(rank):
    message = failure(pb.broadcast, source=rank) if rank < 2 else failure(pb.barrier)
    return message, pb.all_gather(rank)


def interrupted(rank, directory):
    pb.barrier()
    caught = Path(directory, "caught")
    if rank == 0:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            pb.barrier()
        except KeyboardInterrupt:
            announce(caught)
    await_file(caught)
    return pb.all_gather(rank)


def at_the_limit(rank):
    limit = 64 << 20
    return failure(pb.all_gather, bytes(limit + 1)), len(pb.broadcast(bytes(limit), source=1))


def rank_0_ends_first(rank):
    values = pb.all_gather(bytes(2 << 20))
    if rank == 0:
        os._exit(0)
    time.sleep(0.2)
    return len(values), failure(pb.barrier, timeout=60).split(":")[0]


def first_call(rank, timeout):
    return failure(pb.barrier, timeout=timeout)


if __name__ == "__main__":
    scenario, args, options = sys.argv[1], *map(ast.literal_eval, sys.argv[2:])
    os.write(1, f"{pb.spawn(globals()[scenario], args, **options)}\n".encode())

"""What grows over many calls, and how often the processes then wake in an idle second."""

import contextlib
import gc
import os
import sys
import time
from pathlib import Path

import psutil

import pjrt_bridge as pb


def usage(rank=None):
    process = psutil.Process()
    return {
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "objects": sys.getallocatedblocks(),
        "bytes": process.memory_info().rss,
    }


def echo(rank, value):
    return value


def call(group, count):
    for number in range(count):
        if number % 100 == 0:
            group.submit(lambda rank, value: value, [bytes(20_000)]).result()
        if number % 1000 == 0:
            with contextlib.suppress(pb.WorkerError):
                group.run(lambda rank: 1 / 0)
        assert group.run(echo, (number,)) == [number] * 2
    gc.collect()
    return [usage(), *group.run(lambda rank: gc.collect() * 0 or usage())]


def wakings():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    threads = [task for each in processes for task in Path(f"/proc/{each.pid}/task").iterdir()]
    statuses = [(t / "status").read_text() for t in threads if t.name != str(os.getpid())]
    return sum(int(line.split()[1]) for s in statuses for line in s.splitlines() if "ctxt" in line)


if __name__ == "__main__":
    with pb.Group(2) as group:
        call(group, 1000)
        pairs = [*zip(call(group, 1000), call(group, int(sys.argv[1])), strict=True)]
        growth = {key: max(after[key] - before[key] for before, after in pairs) for key in usage()}
        time.sleep(1)
        before = wakings()
        time.sleep(1)
        print((growth, wakings() - before))

"""Rank 1 prints while rank 0 is in the middle of a line, on each stream."""

import sys

from support.caller import HERE, spawn
from support.workers import await_file


def work(rank):
    for stream in (sys.stdout, sys.stderr):

        class Interrupting:
            def __str__(self, stream=stream):
                (HERE / stream.name).touch()
                await_file(HERE / f"{stream.name} done")
                return "line"

        if rank == 0:
            print("long", Interrupting(), file=stream)
        else:
            await_file(HERE / stream.name)
            print("short", file=stream)
            (HERE / f"{stream.name} done").touch()


if __name__ == "__main__":
    spawn(work, nprocs=2)

"""Two workers, each with a child and a daemon that ignores SIGTERM. Files in HERE drive them."""

import multiprocessing.util
import os
import subprocess

import pjrt_bridge as pb
from support.caller import HERE, spawn
from support.workers import announce, await_file


def work(rank):
    multiprocessing.util.get_temp_dir()
    stubborn = "trap '' TERM; sleep 1000 & echo $!"
    daemon = subprocess.Popen(
        ["sh", "-c", stubborn], stdout=subprocess.PIPE, start_new_session=True
    )
    child = subprocess.Popen(["sleep", "1000"])
    announce(HERE / str(rank), os.getppid(), os.getpid(), child.pid, int(daemon.stdout.readline()))
    await_file(HERE / "go")
    if (HERE / "fail").exists():
        raise ValueError


if __name__ == "__main__":
    try:
        spawn(work, nprocs=2)
    except (KeyboardInterrupt, pb.Error) as error:
        print(type(error).__name__, error.__context__, spawn(abs, nprocs=2), flush=True)
    else:
        print("returned", flush=True)
    await_file(HERE / "leave")

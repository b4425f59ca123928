"""Starts a launch and ends without waiting for it. Usage: (ends | fails | raises) DIRECTORY"""

import sys
import time
from pathlib import Path

import pjrt_bridge as pb


def work(rank, how, directory):
    time.sleep(1000 if how == "raises" else 0.3)
    (directory / "finished").touch()
    assert how != "fails"


if __name__ == "__main__":
    launch = pb.start(work, (sys.argv[1], Path(sys.argv[2])))
    print(*launch.pids(), flush=True)
    assert sys.argv[1] != "raises"

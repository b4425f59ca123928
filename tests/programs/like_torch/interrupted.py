"""Workers that tidy up on Ctrl-C, in the working directory. Usage: [spawn MODULE [caught]]"""

import atexit
import os
import sys
import time
from pathlib import Path


def work(rank):
    atexit.register(Path(f"{rank}.exit").touch)
    with open(f"{rank}.metrics", "w") as metrics:
        try:
            metrics.write("buffered")
            Path(f"{rank}.ready").touch()
            for _ in range(2400):
                time.sleep(0.05)
        except KeyboardInterrupt:
            time.sleep(rank)  # The other has ended meanwhile.
            Path(f"{rank}.checkpoint").touch()
            raise


if __name__ == "__main__":
    if not sys.argv[1:]:
        work(int(os.environ["RANK"]))
    spawn = __import__(sys.argv[2], fromlist=["spawn"]).spawn
    if not sys.argv[3:]:
        spawn(work, nprocs=2)
    context = spawn(work, nprocs=2, join=False)
    try:
        for _ in range(2400):
            time.sleep(0.05)
    except KeyboardInterrupt:
        for process in context.processes:
            process.join()

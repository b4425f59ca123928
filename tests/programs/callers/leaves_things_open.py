"""A worker that returns with files open, a thread running and an exit handler."""

import atexit

# ruff: noqa: SIM115
import bz2
import sys
import tempfile
import threading

from support.caller import HERE, spawn

left_open = []


def work(rank):
    sys.stdout.reconfigure(encoding="utf-8")
    left_open.append(tempfile.NamedTemporaryFile("w", suffix=".scratch", dir=HERE))
    left_open.extend([open(HERE / "plain", "w"), bz2.open(HERE / "zipped", "wt")])
    for file in left_open:
        file.write("saved")
    atexit.register(print, "exit handler", end="")
    threading.Timer(0.2, print, ["thread"]).start()


if __name__ == "__main__":
    spawn(work)
    print("", (HERE / "plain").read_text(), bz2.open(HERE / "zipped", "rt").read())

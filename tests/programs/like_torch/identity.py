"""Prints what a worker is, to itself and to tools outside."""

import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import setproctitle


def inherited_signals():
    """As a program that this one starts gets them."""
    status = subprocess.run(["cat", "/proc/self/status"], capture_output=True, timeout=60).stdout
    return [int(mask, 16) for mask in re.findall(rb"Sig(?:Ign|Blk):\s*(\w+)", status)]


def describe(index=None):
    this, parent = multiprocessing.current_process(), multiprocessing.parent_process()
    outside = psutil.Process().environ()
    seen = {
        "variables in /proc": [outside.get(name) == os.getenv(name) for name in ("RANK", "PATH")],
        "strangers in /proc": sorted({*outside} - {*os.environ}),
        "environ": type(os.environ).__name__,
        "process": [type(this).__name__, this.name, this._identity, this.pid == os.getpid()],
        "parent": parent and parent.name,
        "first child": multiprocessing.Process().name,
        "signals": inherited_signals(),
        "Ctrl-C": signal.getsignal(signal.SIGINT) is signal.default_int_handler,
    }
    if index is None:
        main = sys.modules["__main__"]
        seen["command"] = sys.orig_argv[1:], sys.argv, sys.path[0]
        seen["main"] = main.__file__, type(main.__loader__).__name__, main.__package__
    setproctitle.setproctitle("a title of the job's")
    seen["title"] = Path("/proc/self/cmdline").read_text().strip("\0 ")
    os.write(1, json.dumps(seen).encode() + b"\n")


if __name__ == "__main__":
    if sys.argv[1:2] == ["spawn"]:
        signal.signal(signal.SIGWINCH, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        __import__(sys.argv[2], fromlist=["spawn"]).spawn(describe, nprocs=2)
    else:
        describe()

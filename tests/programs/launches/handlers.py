"""Changes a handler during a launch, then gets that signal, and prints who heard it in order.

Usage: (restored | restored-own | set | set-at-once) SIGNAL DIRECTORY
"""

import os
import signal
import sys
import threading
from pathlib import Path
from signal import signal as set_handler

import pjrt_bridge as pb
from support.running import wait_until
from support.workers import announce, announced, await_file


def work(rank, number, directory):
    signal.signal(number, lambda *_: (directory / "heard").touch())
    announce(directory / "ready")
    await_file(directory / "heard")
    await_file(directory / "go")
    print("worker", flush=True)


def handler(number, frame):
    print("handler", flush=True)
    os.write(writing, b"x")


if __name__ == "__main__":
    how, number, directory = sys.argv[1], signal.Signals[sys.argv[2]], Path(sys.argv[3])
    reading, writing = os.pipe()
    heard = []
    if how == "restored-own":
        set_handler(number, lambda *_: heard.append(print("earlier", flush=True)))
    launch = pb.start(work, (number, directory), timeout=120)
    if how == "set-at-once":
        set_handler(number, handler)
    announced(directory / "ready")
    if how != "set-at-once":
        before = set_handler(number, handler)
    if how.startswith("restored"):
        set_handler(number, before)
        signal.raise_signal(number)
    else:
        threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), number]).start()
        signal.alarm(60)
        os.read(reading, 1)  # The handler must break into this.
    (directory / "go").touch()
    launch.results()
    wait_until(lambda: heard or how != "restored-own")

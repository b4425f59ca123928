"""Prints what works of the things that need /proc or a socket's peer. Usage: SCRATCH"""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

import pjrt_bridge as pb
from support.libraries import template_pid


def look_around(rank):
    return pb.all_gather(rank), psutil.Process().environ()["RANK"], psutil.Process().cmdline()[:3]


def hang(rank):
    time.sleep(1000)


def kept_template(seconds):
    script = Path(sys.argv[1], "job.py")
    script.write_text("from support.libraries import template_pid\nprint(template_pid())")
    command = [sys.executable, "-m", "pjrt_bridge", "run", f"--keep-warm={seconds}", script]
    return int(subprocess.run(command, stdout=subprocess.PIPE, timeout=120, check=True).stdout)


if __name__ == "__main__":
    seen = {"workers": pb.spawn(look_around, nprocs=2, timeout=120)}
    with pb.start(hang, timeout=120) as launch:
        give_up_at = time.monotonic() + 60
        while not (found := "in hang" in launch.stacks()) and time.monotonic() < give_up_at:
            time.sleep(0.1)
        seen["stack"] = found
        launch.stop()
    seen["reused"] = pb.spawn(template_pid) == pb.spawn(template_pid)
    seen["kept"] = kept_template(60) == kept_template(0) != os.getpid()
    print(seen)

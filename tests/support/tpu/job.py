"""A job whose every process asks for a client, and writes down what libtpu did about it.

Usage: job.py FOLDER ENTRY REQUEST, where REQUEST holds keyword arguments as JSON.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import re
import struct
import sys
import tempfile
from pathlib import Path

import pjrt_bridge as pb

IN_OPEN = 0x20


@contextlib.contextmanager
def opened_nodes():
    """A list that afterwards holds the chips' nodes that any process opened meanwhile."""
    libc = ctypes.CDLL(None)
    nodes = []
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as watch:
        assert libc.inotify_add_watch(watch.fileno(), b"/dev/vfio", IN_OPEN) >= 0
        yield nodes
        events = watch.readall() or b""
    while events:
        end = 16 + struct.unpack_from("iIII", events)[3]
        name, events = events[16:end].rstrip(b"\0").decode(), events[end:]
        if name.isdigit():
            nodes.append(f"/dev/vfio/{name}")


def try_client(folder, **request):
    # Processes take turns, since inotify does not say who opened a file.
    with open(folder / "reports", "a") as reports:
        fcntl.flock(reports, fcntl.LOCK_EX)
        logs = Path(tempfile.mkdtemp(prefix="logs-", dir=folder))
        os.environ["TPU_LOG_DIR"] = str(logs)
        with opened_nodes() as nodes:
            try:
                pb.init(**request)
            except pb.Error as error:
                if "could not make a client" not in error.message:
                    raise
                verdict = error.message
        log = next(logs.glob("*INFO*")).read_text()
        report = {
            "process": pb.process_index(),
            "world_size": pb.world_size(),
            "verdict": verdict,
            "nodes": sorted(set(nodes)),
            "flags": dict(re.findall(r"argv\[\d+\]: '--deepsea_(\w+)=(.*)'", log)),
        }
        print(json.dumps(report), file=reports)


def replica(ordinal, folder):
    if pb.local_ordinal() % pb.placement().devices_per_process == 0:
        try_client(folder)


def main(folder, entry, request):
    try:
        if entry == "spawn":
            pb.spawn(replica, [folder], accelerator="tpu", **request)
        else:
            try_client(folder, accelerator="tpu", **request)
    except pb.Error as error:
        if isinstance(error, pb.WorkerError):
            raise
        (folder / "refusal").write_text(json.dumps([error.message, error.hint]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))

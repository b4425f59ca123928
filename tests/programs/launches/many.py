"""Prints how many launches ended in each way, and whether nothing grew. Usage: COUNT PRELOAD"""

import collections
import gc
import os
import sys
import time

import psutil

import pjrt_bridge as pb


def census():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return [(process.num_fds(), process.num_threads()) for process in family]


def launch(index):
    fn = [abs, abs, abs, lambda rank: os._exit(3), len][index % 5]
    try:
        return f"returned {pb.spawn(fn, tag_output=index % 2, preload=sys.argv[2] != 'False')}"
    except pb.WorkerError as error:
        return type(error.__cause__).__name__ if error.__cause__ else f"status {error.exit_code}"


gc.disable()
del sys.modules["__main__"].__file__  # So that workers import nothing.
launch(0)
time.sleep(0.3)
before = census()
endings = collections.Counter(map(launch, range(int(sys.argv[1]))))
time.sleep(0.3)
print(dict(endings), census() == before or (before, census()))

"""Launches under each of many limits on open files. Prints how they ended, and what was left."""

import os
import resource
import sys
import tempfile

import psutil

import pjrt_bridge as pb

del sys.modules["__main__"].__file__  # So that workers import nothing.
endings, spawn = set(), pb.spawn
hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
for limit in range(4, 44):
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))
    try:
        spawn(abs, nprocs=4, accelerator="cpu", tag_output=True, timeout=60)
        endings.add("returned")
    except pb.Error as error:
        endings.add("refused" if error.code != pb.StatusCode.DEADLINE_EXCEEDED else "hung")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    family = psutil.Process().children(recursive=True)
    endings.update(process.name() for process in family if process.ppid() != os.getpid())
    endings.update(os.listdir(tempfile.gettempdir()))
print(sorted(endings))

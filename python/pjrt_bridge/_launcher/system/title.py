"""What tools outside see of this process."""

import contextlib
import ctypes
import os
from pathlib import Path

from pjrt_bridge._launcher.system import proc
from pjrt_bridge._launcher.system.libc import libc


def set_title(role: str, *details: str) -> None:
    """Names this process: `pjrt-rank-3` in top, and `pjrt-bridge rank 3 train.py` in ps."""
    with contextlib.suppress(OSError):
        Path("/proc/self/comm").write_text(f"pjrt-{role.replace(' ', '-')}")
    # The kernel shows the memory that held the command line. Python has made its own copy.
    start, end = map(int, proc.status("self")[45:47] or (0, 0))
    if start:
        title = b"\0".join(map(os.fsencode, ["pjrt-bridge", *role.split(), *details]))
        ctypes.memmove(start, title[: end - start - 1].ljust(end - start, b"\0"), end - start)
        ctypes.c_void_p.in_dll(libc, "program_invocation_short_name").value = start

"""What tools outside see of this process: its name, its command line and its variables."""

import contextlib
import os
from pathlib import Path

from pjrt_bridge import native
from pjrt_bridge._launcher.system import proc

# On some kernels a worker can show its variables in /proc only by writing them over those that its
# template started with. So a template starts with this padding.
ROOM = {"PJRT_BRIDGE_ROOM": " " * (32 << 10)}

_PROGRAM = "pjrt-bridge"


def set_title(role: str, *details: str) -> None:
    """Names this process: `pjrt-rank-3` in top, and `pjrt-bridge rank 3 train.py` in ps."""
    native._set_title(_name_thread(role, details))


def begin_as(role: str, *details: str) -> None:
    """The same for a new worker, which then shows its own variables too, as if it were executed."""
    native._look_executed(_name_thread(role, details))


def is_ours(pid: int) -> bool:
    """False for another program, and once a job has set a title of its own."""
    return proc.title(pid)[:1] == [_PROGRAM]


def hide_variables() -> None:
    native._hide_variables()


def _name_thread(role: str, details: tuple[str, ...]) -> list[bytes]:
    """Returns the title's words."""
    with contextlib.suppress(OSError):
        Path("/proc/self/comm").write_text(f"pjrt-{role.replace(' ', '-')}")
    return [*map(os.fsencode, [_PROGRAM, *role.split(), *details])]

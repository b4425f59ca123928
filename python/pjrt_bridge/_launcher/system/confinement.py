"""What a process passes on to its children, apart from its variables and its directory."""

import contextlib
import os
import resource
from pathlib import Path

_CREDENTIALS = (b"Uid", b"Gid", b"Groups", b"Cap", b"NoNewPrivs", b"Seccomp")
_LIMITS = sorted({getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")})


def _read(path: str) -> bytes:
    """Empty for what this kernel lacks."""
    with contextlib.suppress(OSError):
        return Path(path).read_bytes()
    return b""


def _status_lines(pid: int | str, names: tuple[bytes, ...]) -> list[bytes]:
    return [line for line in _read(f"/proc/{pid}/status").splitlines() if line.startswith(names)]


def walls(pid: int | str = "thread-self") -> tuple[object, ...]:
    """Its credentials, control groups, namespaces and root. Raises OSError for a stranger's."""
    root = os.stat(f"/proc/{pid}/root")
    namespaces = []
    for kind in sorted(os.listdir(f"/proc/{pid}/ns")):
        with contextlib.suppress(FileNotFoundError):  # A new one, with no process yet.
            first, second = (os.readlink(f"/proc/{pid}/ns/{kind}") for _ in range(2))
            namespaces.append(first if first == second else kind)  # gVisor may make up a number.
    return (
        _status_lines(pid, _CREDENTIALS),
        _read(f"/proc/{pid}/attr/current"),
        _read(f"/proc/{pid}/cgroup"),
        namespaces,
        (root.st_dev, root.st_ino),
    )


def _umask() -> object:
    if shown := _status_lines("thread-self", (b"Umask",)):
        return shown
    os.umask(mask := os.umask(0o077))  # Under gVisor, to read it is to set it for a moment.
    return mask


def of_this_thread() -> tuple[object, ...]:
    """Its walls, and the limits and settings within them."""
    return (
        walls(),
        _status_lines("thread-self", (b"Mems_allowed", b"THP_enabled")),
        _umask(),
        sorted(os.sched_getaffinity(0)),
        _read("/proc/self/oom_score_adj"),
        _read("/proc/self/personality"),
        os.getpriority(os.PRIO_PROCESS, 0),
        os.sched_getscheduler(0),
        [resource.getrlimit(limit) for limit in _LIMITS],
    )

"""What a process passes on to its children, apart from its variables and its directory."""

import contextlib
import os
import resource
from pathlib import Path

from pjrt_bridge import native
from pjrt_bridge._launcher.system import proc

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
    """Its credentials, control groups, namespaces and root. Raises OSError if they are hidden."""
    root = os.stat(f"/proc/{pid}/root")
    namespaces = []
    for kind in sorted(os.listdir(f"/proc/{pid}/ns")):
        with contextlib.suppress(FileNotFoundError):  # A namespace that has no process yet.
            first, second = (os.stat(f"/proc/{pid}/ns/{kind}").st_ino for _ in range(2))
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
    """Its `walls`, with the limits and settings that a child would inherit."""
    return (
        walls(),
        _status_lines("thread-self", (b"Mems_allowed", b"THP_enabled")),
        _umask(),
        sorted(os.sched_getaffinity(0)),
        _read("/proc/self/oom_score_adj"),
        _read("/proc/self/personality"),
        os.getpriority(os.PRIO_PROCESS, 0),
        os.sched_getscheduler(0),
        native._io_and_memory_policies(),
        [resource.getrlimit(limit) for limit in _LIMITS],
    )


def filter_origin(pid: int | str = "thread-self") -> object:
    """Alike for two processes only if they have the same seccomp filters, which nobody can read.

    It names the first ancestor that has as many, and so passed them on. A container gives the same
    filters to its first process and to each that enters it later, and those have no parent in it.
    """
    filters = _status_lines(pid, (b"Seccomp", b"NoNewPrivs"))
    if b"Seccomp:\t2" not in filters:
        return None
    # Before Linux 5.9 there is no count. Adding a filter takes NoNewPrivs, or a privilege.
    is_comparable = b"Seccomp_filters" in b"".join(filters) or b"NoNewPrivs:\t0" in filters

    def has_as_many(other: int) -> bool:
        return is_comparable and _status_lines(other, (b"Seccomp", b"NoNewPrivs")) == filters

    origin = pid if isinstance(pid, int) else os.getpid()
    while (status := proc.status(origin)) and has_as_many(parent := int(status[1])):
        origin = parent
    return "the container" if status[1:2] == [b"0"] and has_as_many(1) else (origin, status[19:20])

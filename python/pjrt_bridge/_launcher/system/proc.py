"""What /proc says of a process."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path


def status(pid: int | str) -> list[bytes]:
    """The state, the parent and the rest of /proc/PID/stat; empty once the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def _status_field(pid: int, file: str, name: str) -> str:
    with contextlib.suppress(OSError):
        text = Path(f"/proc/{pid}/{file}").read_text(errors="replace")
        if found := re.search(rf"(?m)^{name}:\s*(\w+)", text):
            return found[1]
    return "0"


def memory_bytes(pid: int) -> int:
    """Its proportional share: a page that four processes use counts a quarter for each."""
    return int(_status_field(pid, "smaps_rollup", "Pss")) * 1024


def age_seconds(pid: int) -> float:
    now = time.clock_gettime(time.CLOCK_BOOTTIME)
    return now - int(fields[19]) / os.sysconf("SC_CLK_TCK") if (fields := status(pid)) else 0


def _other_threads() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task"))) - {threading.get_native_id()}


def other_threads_names() -> set[str]:
    names = set()
    for each in _other_threads():
        with contextlib.suppress(OSError):  # It has ended.
            names.add(Path(f"/proc/self/task/{each}/comm").read_text(errors="replace").strip())
    return names


def runnable_threads() -> dict[int, int]:
    """This process's other threads that are not asleep, and the clock ticks that each has run."""
    statuses = {each: status(f"self/task/{each}") for each in _other_threads()}
    return {
        each: int(fields[11]) + int(fields[12])
        for each, fields in statuses.items()
        if fields[:1] in ([b"R"], [b"D"])
    }


def is_alive(pid: int) -> bool:
    return status(pid)[:1] not in ([], [b"Z"])


def is_stopped(pid: int) -> bool:
    return status(pid)[:1] in ([b"T"], [b"t"])


def is_traced(pid: int) -> bool:
    """Whether a debugger such as gdb has stopped it."""
    return status(pid)[:1] == [b"t"]


def descendants(spared: Collection[int] = ()) -> list[int]:
    """This process's, without the `spared` children and theirs."""
    return families([os.getpid()], spared)[os.getpid()]


def families(pids: Iterable[int], spared: Collection[int] = ()) -> dict[int, list[int]]:
    """Each one's descendants."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        if (fields := status(name)) and int(name) not in spared:
            children.setdefault(int(fields[1]), []).append(int(name))
    found = {pid: children.pop(pid, []) for pid in pids}
    for family in found.values():
        for pid in family:
            family += children.pop(pid, [])
    return found


def own_processes() -> Iterator[int]:
    for entry in os.scandir("/proc"):
        with contextlib.suppress(OSError):
            if entry.name.isdigit() and entry.stat().st_uid == os.geteuid():
                yield int(entry.name)


def abstract_sockets() -> list[str]:
    """The names that any process in this network namespace has bound."""
    with contextlib.suppress(OSError):
        return re.findall(r"(?m) @(.*)$", Path("/proc/net/unix").read_text(errors="replace"))
    return []


def program_name(pid: int) -> str:
    with contextlib.suppress(OSError):
        return os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    return ""


def path_to(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def path_of(descriptor: int) -> str:
    return os.readlink(path_to(descriptor))


def open_files() -> set[tuple[int, str]]:
    """This process's descriptors, and what each leads to."""
    files = set()
    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(FileNotFoundError):
            files.add((number, path_of(number)))
    return files


def shared_memory() -> set[str]:
    """This process's mappings through which one fork could write to another."""
    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    return {
        line for line in lines if line.split()[1].startswith("rw") and line.split()[1][3] == "s"
    }


def title(pid: int) -> list[str]:
    """The words of a process's command line. Empty once it has gone."""
    with contextlib.suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).rstrip("\0").split("\0")
    return []


def out_of_memory_kills() -> int | None:
    """How many the kernel has made in this process's control group. None if that is not shown."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text(errors="replace").splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            root, name = ("memory", "memory.oom_control") if controllers else ("", "memory.events")
            for inner in (path.lstrip("/"), ""):  # A container may have its own at the root.
                with contextlib.suppress(OSError):
                    text = Path("/sys/fs/cgroup", root, inner, name).read_text()
                    if count := re.search(r"(?m)^oom_kill (\d+)", text):
                        return int(count[1])
    return None

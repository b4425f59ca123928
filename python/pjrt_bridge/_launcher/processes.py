"""Linux's means of starting processes that cannot get away, and of ending them."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import NoReturn

from pjrt_bridge import _frameworks

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# Long enough for multiprocessing's resource tracker to remove a dead worker's shared memory.
_SECONDS_TO_TIDY = 0.5
# torch's shared-memory manager waits 2 s for another client before it cleans up.
_SECONDS_FOR_HELPERS = 5

libc = ctypes.CDLL(None)


def interpreter() -> list[str]:
    """The command for a Python like this one."""
    return [sys.executable, *subprocess._args_from_interpreter_flags()]  # type: ignore[attr-defined]


def python_command(module: str, sys_path: list[str]) -> list[str]:
    """Runs `module.main()` in an interpreter like this one."""
    code = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main()"
    return [*interpreter(), "-c", code, *sys_path]


def apply_changes(
    environment: MutableMapping[str, str], *changes: Mapping[str, str | None]
) -> None:
    for change in changes:
        for name, value in change.items():
            if value is None:
                environment.pop(name, None)
            else:
                environment[name] = value


@contextlib.contextmanager
def changed_environment(*changes: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for change in changes for name in change}
    try:
        apply_changes(os.environ, *changes)
        yield
    finally:
        apply_changes(os.environ, before)


def fork(child: Callable[[], object]) -> int:
    """Runs `child` in a new process, which never returns into the caller's code."""
    pid = os.fork()
    if pid == 0:
        _run_and_exit(child)
    return pid


def _run_and_exit(child: Callable[[], object]) -> NoReturn:
    try:
        child()
        os._exit(0)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)


def execute_program(path: str, argv: list[str]) -> NoReturn:
    """Replaces this process, or ends it with the status that a shell would give."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them; the program should not.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(path, argv)
    except OSError as error:
        print(f"pjrt-bridge: cannot execute {path}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(126)


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent ends."""
    libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def die_with_parent(parent: int) -> None:
    """Has the kernel kill this process when the thread that started it ends."""
    libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def _status(pid: int | str) -> list[bytes]:
    """The state, the parent and the rest of /proc/PID/stat; empty once the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def set_title(role: str, *details: str) -> None:
    """Names this process: `pjrt-rank-3` in top, and `pjrt-bridge rank 3 train.py` in ps."""
    with contextlib.suppress(OSError):
        Path("/proc/self/comm").write_text(f"pjrt-{role.replace(' ', '-')}")
    # The kernel shows the memory that held the command line. Python has made its own copy.
    start, end = map(int, _status("self")[45:47] or (0, 0))
    if start:
        title = b"\0".join(map(os.fsencode, ["pjrt-bridge", *role.split(), *details]))
        ctypes.memmove(start, title[: end - start - 1].ljust(end - start, b"\0"), end - start)
        ctypes.c_void_p.in_dll(libc, "program_invocation_short_name").value = start


def memory_files(pid: int, name: str) -> list[Path]:
    """Paths to the memory files of that name that a process has open."""
    found = []
    with contextlib.suppress(OSError):
        for entry in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(path := f"/proc/{pid}/fd/{entry}") == f"/memfd:{name} (deleted)":
                    found.append(Path(path))
    return found


def _status_field(pid: int, file: str, name: str) -> str:
    with contextlib.suppress(OSError):
        text = Path(f"/proc/{pid}/{file}").read_text(errors="replace")
        if found := re.search(rf"(?m)^{name}:\s*(\w+)", text):
            return found[1]
    return "0"


def catches(pid: int, number: int) -> bool:
    return bool(int(_status_field(pid, "status", "SigCgt"), 16) >> (number - 1) & 1)


def memory_bytes(pid: int) -> int:
    """Its proportional share: a page that four processes use counts a quarter for each."""
    return int(_status_field(pid, "smaps_rollup", "Pss")) * 1024


def resident_bytes() -> int:
    return int(_status("self")[21]) * os.sysconf("SC_PAGESIZE")


def age_seconds(pid: int) -> float:
    now = time.clock_gettime(time.CLOCK_BOOTTIME)
    return now - int(status[19]) / os.sysconf("SC_CLK_TCK") if (status := _status(pid)) else 0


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
    statuses = {each: _status(f"self/task/{each}") for each in _other_threads()}
    return {
        each: int(status[11]) + int(status[12])
        for each, status in statuses.items()
        if status[:1] in ([b"R"], [b"D"])
    }


def is_alive(pid: int) -> bool:
    return _status(pid)[:1] not in ([], [b"Z"])


def is_stopped(pid: int) -> bool:
    return _status(pid)[:1] in ([b"T"], [b"t"])


def descendants(spared: Iterable[int] = (), of: int | None = None) -> list[int]:
    """This process's descendants, or another's, without the `spared` children and theirs."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        if (status := _status(name)) and int(name) not in spared:
            children.setdefault(int(status[1]), []).append(int(name))
    found = children.pop(of or os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def send_signal(pids: Iterable[int], number: int) -> int:
    """Returns how many of the processes could be signalled."""
    reached = 0
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            reached += 1
    return reached


def signal_name(number: int) -> str:
    with contextlib.suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"


def reap() -> dict[int, int]:
    """The exit code, negative for a signal, of every child that has ended."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (result := os.waitpid(-1, os.WNOHANG))[0]:
            ended[result[0]] = os.waitstatus_to_exitcode(result[1])
    return ended


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _is_helper(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")) in _frameworks.HELPERS
    return False


def end_descendants(spared: Iterable[int] = (), patience: float = 0) -> None:
    """Ends and reaps all but the `spared` children's families. Needs `adopt_orphans()`.

    They have `patience` seconds to end by themselves, then get SIGTERM, then SIGKILL. A library's
    helper has longer, since its work begins only when the others are gone.
    """
    started, pause = time.monotonic(), 0.001
    warned: set[int] = set()
    while _has_children() and (pids := descendants(spared)):
        waited = time.monotonic() - started - patience
        due = [pid for pid in pids if waited >= _SECONDS_FOR_HELPERS * _is_helper(pid)]
        send_signal(set(due) - warned, signal.SIGTERM)
        warned.update(due)
        if waited >= _SECONDS_TO_TIDY and not send_signal(due, signal.SIGKILL) and due == pids:
            return  # Only another user's processes are left, such as those under sudo.
        time.sleep(pause := min(pause * 2, 0.02))
        for pid in pids:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)


class ChildWatch:
    """A descriptor that becomes readable when a child ends. For a process with one thread."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)

    def fileno(self) -> int:
        return self._read

    def reap(self) -> dict[int, int]:
        with contextlib.suppress(BlockingIOError):
            os.read(self._read, 65536)
        return reap()

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(self._read)
        os.close(self._write)

"""Linux's means of starting processes that cannot get away, and of ending them."""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, NoReturn

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher.system import proc, signal_state
from pjrt_bridge._launcher.system.libc import libc

_SECONDS_BETWEEN_LOOKS = 0.25
_LONGEST_POLL = 3600
_SYS_PIDFD_OPEN = 434  # On every architecture.
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# Long enough for multiprocessing's resource tracker to remove a dead worker's shared memory.
_SECONDS_TO_TIDY = 0.5
# torch's shared-memory manager waits 2 s for another client before it cleans up.
_SECONDS_FOR_HELPERS = 5
_IDLE_SERVERS = ("from multiprocessing.forkserver ", "from multiprocessing.resource_tracker ")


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


@contextlib.contextmanager
def ended_if(is_unwanted: Callable[[], bool]) -> Iterator[None]:
    """Meanwhile a child watches, and kills this whole process group if the work is unwanted."""
    parent = os.getpid()

    def watch() -> None:
        die_with_parent(parent)
        while not is_unwanted():
            time.sleep(0.05)
        os.killpg(0, signal.SIGKILL)

    pid = fork(watch)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):  # An import may have reaped all children.
            os.waitpid(pid, 0)


def execute_program(path: str, argv: list[str]) -> NoReturn:
    """Replaces this process, or ends it with the status that a shell would give."""
    for number in signal_state.IGNORED_BY_PYTHON:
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


class Exit(NamedTuple):
    code: int  # Negative for a signal.
    peak_bytes: int  # Of resident memory.


def reap() -> dict[int, Exit]:
    """By pid, every child that has ended."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (result := os.wait4(-1, os.WNOHANG))[0]:
            pid, status, usage = result
            ended[pid] = Exit(os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024)
    return ended


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _is_helper(pid: int) -> bool:
    return proc.program_name(pid) in _frameworks.HELPERS


def _name_of(pid: int) -> str:
    """With its script, if it has one. Empty for multiprocessing's own servers, which only idle."""
    words = proc.title(pid)
    if any(word.startswith(_IDLE_SERVERS) for word in words):
        return ""
    scripts = [os.path.basename(word) for word in words if word.endswith((".py", ".sh"))]
    return " ".join([proc.program_name(pid), *scripts[:1]]).strip()


def end_descendants(spared: Collection[int] = (), patience: float = 0) -> set[str]:
    """Ends and reaps all but the `spared` children's families. Needs `adopt_orphans()`.

    They have `patience` seconds to end by themselves, then get SIGTERM, then SIGKILL. A library's
    helper has longer, since its work begins only when the others are gone. Returns the names of
    the programs that did not end by themselves.
    """
    started, pause = time.monotonic(), 0.001
    warned: dict[int, str] = {}
    while _has_children() and (pids := proc.descendants(spared)):
        waited = time.monotonic() - started - patience
        due = [pid for pid in pids if waited >= _SECONDS_FOR_HELPERS * _is_helper(pid)]
        names = {pid: _name_of(pid) for pid in due if pid not in warned}
        send_signal(names, signal.SIGTERM)  # Parents first, or a shell would run its next command.
        warned |= names
        if waited >= _SECONDS_TO_TIDY and not send_signal(due, signal.SIGKILL) and due == pids:
            break  # Only another user's processes are left, such as those under sudo.
        time.sleep(pause := min(pause * 2, 0.02))
        for pid in pids:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
    return {*filter(None, warned.values())}


class Lifeline:
    """Lets a process sleep until another ends. A socket to it would not do, since something that
    the other has forked may have a copy.
    """

    def __init__(self, pid: int) -> None:
        self._descriptor: int = libc.syscall(_SYS_PIDFD_OPEN, pid, 0)

    def add_to(self, poller: "select.poll") -> float:
        """Returns how many seconds the poll may last. Without pidfds, as before Linux 5.3, nothing
        wakes the poll, so it must be short.
        """
        if self._descriptor < 0:
            return _SECONDS_BETWEEN_LOOKS
        poller.register(self._descriptor, select.POLLIN)
        return _LONGEST_POLL

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)


class ChildExits:
    """A descriptor that becomes readable when a child ends. For a process with one thread."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)

    def fileno(self) -> int:
        return self._read

    def reap(self) -> dict[int, Exit]:
        with contextlib.suppress(BlockingIOError):
            os.read(self._read, 65536)
        return reap()

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(self._read)
        os.close(self._write)

"""Where a worker's threads are: how it records that, and how any process of its user asks.

Each worker has a memory file, so no disk is needed, and others reach it through /proc. It is asked
first by a signal that Python handles, which is safe. If its main thread is in native code and does
not answer, a second signal has faulthandler write that one thread's stack. To read the others'
without the GIL, while they run, could crash the worker.
"""

import contextlib
import faulthandler
import os
import signal
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from pjrt_bridge._launcher.system import memory_files, proc, processes, stack_text

_FILE_NAME = "pjrt-bridge-stacks"
# Ignored by default, so it is harmless once Python has removed its handlers at the exit.
_ASK = signal.SIGURG
INSIST = signal.SIGRTMIN + 3  # A worker ignores it whenever it has no handler.
_END = b"\0"
_SECONDS_TO_ASK = 0.15
_SECONDS_IN_ALL = 0.7
# faulthandler's answer to INSIST has no `_END`. It is whole once it reaches the outermost frame,
# which is that of `python -c`, or the mark of a stack that is too deep.
_LAST_FRAME = (b'"<string>", line 1 in <module>\n', b"  ...\n")

# In a worker, what else it does when it is asked.
when_asked: list[Callable[[], None]] = []


def new_file() -> int:
    return memory_files.create(_FILE_NAME)


def record_in(file: int) -> None:
    """In a worker. Its Python children will each have a file of their own."""
    faulthandler.enable(file)
    _answer_in(file)

    def renew_in_fork() -> None:
        with contextlib.suppress(OSError):
            if memory_files.is_named(file, _FILE_NAME):  # The program may have closed it.
                os.dup2(own := new_file(), file, inheritable=False)
                os.close(own)

    os.register_at_fork(after_in_child=renew_in_fork)


class InNewInterpreter:
    """A process that unpickles this answers requests for its stacks too, if it can import us."""

    def __reduce__(self) -> tuple[object, ...]:
        code = f"try: from {__name__} import answer_here; answer_here()\nexcept Exception: pass"
        return exec, (code, {})


def answer_here() -> None:
    if not memory_files.of_process(os.getpid(), _FILE_NAME):
        signal.signal(INSIST, signal.SIG_IGN)
        _answer_in(new_file())


def _answer_in(file: int) -> None:
    def answer(number: int, frame: object) -> None:
        with contextlib.suppress(OSError):
            faulthandler.dump_traceback(file)
            os.write(file, _END)
            for hook in when_asked:
                hook()

    faulthandler.register(INSIST, file, all_threads=False)
    signal.signal(_ASK, answer)
    signal.siginterrupt(_ASK, False)


def nudge(pids: Iterable[int]) -> None:
    """Has workers run `when_asked`, once their main threads run Python. Does not wait."""
    processes.send_signal([p for p in pids if memory_files.of_process(p, _FILE_NAME)], _ASK)


def last_crash(file: int) -> str:
    written = os.pread(file, os.fstat(file).st_size, 0)
    _, heading, rest = written.rpartition(b"Fatal Python error")
    return stack_text.readable((heading + rest).partition(_END)[0]) if heading else ""


def collect(pids: Collection[int]) -> dict[int, str]:
    """Each worker's stacks and its children's, within a second. Empty for one that cannot say."""
    children = proc.families(pids)
    found = _ask([*pids, *(child for each in children.values() for child in each)])
    return {
        pid: stack_text.with_children(found[pid], [found[child] for child in children[pid]])
        for pid in pids
    }


def _ask(pids: Iterable[int]) -> dict[int, str]:
    answers = dict.fromkeys(pids, b"")
    waiting: dict[int, tuple[Path, int]] = {}  # Its file, and where the answer will begin.
    for pid in answers:
        with contextlib.suppress(OSError):
            files = memory_files.of_process(pid, _FILE_NAME)
            if files:  # A program that the worker has become has none, and would die of INSIST.
                waiting[pid] = files[0], files[0].stat().st_size
    processes.send_signal(waiting, _ASK)
    started, has_insisted = time.monotonic(), False
    while waiting and (now := time.monotonic()) < started + _SECONDS_IN_ALL:
        if not has_insisted and now > started + _SECONDS_TO_ASK:
            silent = [pid for pid in waiting if not answers[pid]]
            still_python = [pid for pid in silent if memory_files.of_process(pid, _FILE_NAME)]
            processes.send_signal(still_python, INSIST)
            has_insisted = True
        time.sleep(0.005)
        for pid, (path, offset) in [*waiting.items()]:
            with contextlib.suppress(OSError), path.open("rb") as file:
                file.seek(offset)
                answers[pid] = file.read().lstrip(_END)  # Skips an earlier answer's end.
            if _END in answers[pid] or answers[pid].endswith(_LAST_FRAME):
                del waiting[pid]
    return {pid: stack_text.readable(answer.partition(_END)[0]) for pid, answer in answers.items()}

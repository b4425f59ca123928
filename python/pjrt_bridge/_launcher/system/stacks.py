"""Where a worker's threads are: how it records that, and how any process of its user asks.

Each worker has a memory file, so no disk is needed, and others reach it through /proc. It is asked
first by a signal that Python handles, which is safe. If its main thread is in native code and does
not answer, a second signal has faulthandler write the stacks without the GIL.
"""

import collections
import contextlib
import faulthandler
import os
import re
import signal
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from pjrt_bridge._launcher.system import memory_files, processes

_FILE_NAME = "pjrt-bridge-stacks"
# Ignored by default, so it is harmless once Python has removed its handlers at the exit.
_ASK = signal.SIGURG
INSIST = signal.SIGRTMIN + 3  # A worker ignores it whenever it has no handler.
_END = b"\0"
# Our files that call the user's code.
_CALLERS = r".*/(_launcher/(worker/\w+|wire/(main_module|trial))|_notebook/cell)\.py"
_MACHINERY = r"(<frozen importlib.*>|.*/_launcher/(system/stacks|wire/arrival)\.py)"
_SECONDS_TO_ASK = 0.15
_SECONDS_IN_ALL = 0.7
# faulthandler's own handler marks no end. It writes the main thread last, down to `python -c`.
_LAST_FRAME = (b'"<string>", line 1 in <module>\n', b"  ...\n")


def new_file() -> int:
    return memory_files.create(_FILE_NAME)


def record_in(file: int) -> None:
    """In a worker."""

    def answer(number: int, frame: object) -> None:
        with contextlib.suppress(OSError):
            faulthandler.dump_traceback(file)
            os.write(file, _END)

    faulthandler.enable(file)
    faulthandler.register(INSIST, file)
    signal.signal(_ASK, answer)
    signal.siginterrupt(_ASK, False)


def last_crash(file: int) -> str:
    written = os.pread(file, os.fstat(file).st_size, 0)
    _, heading, rest = written.rpartition(b"Fatal Python error")
    return _readable(heading + rest) if heading else ""


def collect(pids: Iterable[int]) -> dict[int, str]:
    """Each worker's stacks, within a second. Empty for one that cannot say."""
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
                answers[pid] = file.read().lstrip(_END)  # That would be an earlier answer's.
            if _END in answers[pid] or answers[pid].endswith(_LAST_FRAME):
                del waiting[pid]
    return {pid: _readable(answer) for pid, answer in answers.items()}


def _readable(dump: bytes) -> str:
    """One dump, with the main thread first and each stack cut where the user's code begins."""
    text = dump.partition(_END)[0].decode(errors="replace")
    heading, *blocks = re.split(r"(?m)^(?=(?:Current t|T)hread 0x)", text)
    threads: dict[str, tuple[str, str]] = {}
    for block in reversed(blocks):
        title, _, frames = block.partition("\n")
        # A worker that answered late has answered both signals.
        threads.setdefault(title.lower().removeprefix("current "), (title, _users_part(frames)))
    return heading + "\n".join(f"{title}\n{frames}" for title, frames in threads.values() if frames)


def _users_part(frames: str) -> str:
    """Empty for a thread of ours."""
    lines = [line for line in frames.splitlines(keepends=True) if line.startswith("  ")]
    lines = [line for line in lines if not re.match(rf'  File "{_MACHINERY}"', line)]
    ours = (n for n, line in enumerate(lines) if re.match(rf'  File "{_CALLERS}"', line))
    end = next(ours, len(lines))
    if re.search(r"/_launcher/worker/attendant\.py", frames):
        return ""
    if end < len(lines) and lines[end].endswith(" in _next_call\n"):
        return "  Between calls\n"
    return "".join(lines[:end]) or "  In pjrt-bridge\n"


def grouped(stacks_by_rank: dict[int, str], state: str = "") -> str:
    """Ranks that are in the same place share a section. The smallest group comes first."""
    places = collections.defaultdict(list)
    for rank, text in sorted(stacks_by_rank.items()):
        places[re.sub(r"(?m)^(Current t|T)hread 0x\w+( \[.*\])?", "Thread", text).strip()].append(
            rank
        )
    unknown = "No stack: it is starting, ending or stopped, or is a program and not a script."
    return "\n\n".join(
        f"{name_ranks(ranks).capitalize()}{_being(ranks, state)}:\n{place or unknown}"
        for place, ranks in sorted(places.items(), key=lambda item: len(item[1]))
    )


def name_ranks(ranks: Collection[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, sorted(ranks)))}"


def _being(ranks: list[int], state: str) -> str:
    return state and f" {'were' if len(ranks) > 1 else 'was'} {state}"

"""Finding out what an import does, in forks of the template that are then thrown away."""

import contextlib
import functools
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pjrt_bridge._launcher.system import directory, processes
from pjrt_bridge._launcher.wire.channel import Channel

_SECONDS = 60  # An import may wait for peers that never come.
_POLL_SECONDS = 0.05

Report = Callable[[Any], None]


def run(trials: list[Callable[[Report], None]], is_unwanted: Callable[[], bool]) -> list[list[Any]]:
    """Runs all at once. Returns what each has reported, which ends with None if it finished."""
    give_up_at, template = time.monotonic() + _SECONDS, os.getpid()
    started = []
    for trial in trials:
        ours, theirs = Channel.pair()
        scratch = _make_scratch()  # Here, since the trial may be killed.
        pid = processes.fork(functools.partial(_run_one, trial, theirs.send, template, scratch))
        theirs.close()
        started.append((pid, ours, scratch))
    outcomes: list[list[Any]] = []
    for pid, channel, scratch in started:
        reports: list[Any] = []
        outcomes.append(reports)
        with contextlib.closing(channel):
            while time.monotonic() < give_up_at and not is_unwanted() and reports[-1:] != [None]:
                if channel.wait(_POLL_SECONDS):
                    if (message := channel.receive()[0]) is None:
                        break
                    reports.append(message[0])  # type: ignore[index]
        processes.send_signal([-pid, pid], signal.SIGKILL)
        os.waitpid(pid, 0)
        shutil.rmtree(scratch, ignore_errors=True)
    return outcomes


def _make_scratch() -> Path:
    cached = tempfile.tempdir
    try:
        (scratch := directory.choose()).mkdir(mode=0o700)
        return scratch
    finally:
        tempfile.tempdir = cached  # Workers would inherit it, whatever their own TMPDIR.


def _run_one(trial: Callable[[Report], None], send: Report, template: int, scratch: Path) -> None:
    processes.die_with_parent(template)
    os.setpgid(0, 0)
    processes.adopt_orphans()
    tempfile.tempdir = str(scratch)
    try:
        trial(lambda fact: send([fact]))
    finally:
        processes.end_descendants()
    send([None])

"""Finding out what an import does, in forks of the template that are then thrown away."""

import contextlib
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from typing import Any

from pjrt_bridge._launcher.system import processes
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
        pid = processes.fork(lambda: _run_one(trial, theirs.send, template))  # noqa: B023
        theirs.close()
        started.append((pid, ours))
    outcomes: list[list[Any]] = []
    for pid, channel in started:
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
    return outcomes


def _run_one(trial: Callable[[Report], None], send: Report, template: int) -> None:
    processes.die_with_parent(template)
    os.setpgid(0, 0)
    processes.adopt_orphans()
    scratch = tempfile.tempdir = tempfile.mkdtemp(prefix="pjrt-")
    try:
        trial(lambda fact: send([fact]))
    finally:
        processes.end_descendants()
        shutil.rmtree(scratch, ignore_errors=True)
    send([None])

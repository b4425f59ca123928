"""A worker's answer to `ps --sample`.

py-spy would see native code too, but needs leave to trace a process, which most hosts and
containers give only to root. A rank's time of arrival says more than its stack anyway: a backward
pass that waits for a peer looks just like one that computes.
"""

import atexit
import collections
import contextlib
import functools
import os
import sys
import threading
import time
from pathlib import Path

from pjrt_bridge._frameworks import collectives
from pjrt_bridge._launcher.system import threads
from pjrt_bridge._launcher.wire import samples

_heeded: set[float] = set()
_is_ending = False
_reading = threading.Lock()


def heed_requests(directory: Path, pid: int) -> None:
    """On the main thread of the worker that has that pid, or of a child, which does nothing."""
    for window in samples.requested(directory) if os.getpid() == pid else ():
        if window.ends > time.time() and window.ends not in _heeded:
            _heeded.add(window.ends)
            atexit.unregister(_end)
            atexit.register(_end)
            with contextlib.suppress(RuntimeError):  # The host has no room for a thread.
                threads.start_unlisted(functools.partial(_sample, window, directory))


def _end() -> None:
    """A thread that is in a library's C++ when Python is finalised could abort the process."""
    global _is_ending
    _is_ending = True
    _reading.acquire(timeout=1)


def _sample(window: samples.Window, directory: Path) -> None:
    lines = collections.defaultdict[str, float](float)
    seen, in_exchanges = [1e-9] * samples.SLICES, [0.0] * samples.SLICES
    last, length = time.time(), window.ends - window.begins
    while last < window.ends and not _is_ending:
        if not window.request_in(directory).exists():  # `ps` has been interrupted.
            return
        time.sleep(0.001 + os.urandom(1)[0] / 64_000)  # Uneven, lest it keep time with the steps.
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        # Looks are rarer while the main thread holds the GIL, so each is weighted by its interval.
        seconds, last = time.time() - last, time.time()
        index = max(
            min(int((last - window.begins) / length * samples.SLICES), samples.SLICES - 1), 0
        )
        lines[threads.users_line(frame)] += seconds
        seen[index] += seconds
        in_exchanges[index] += seconds * threads.is_in_exchange(frame)
        del frame
    with _reading, contextlib.suppress(Exception):  # `ps` says which ranks did not answer.
        samples.Sample(
            {line: seconds / sum(seen) for line, seconds in lines.items()},
            [part / whole for part, whole in zip(in_exchanges, seen, strict=True)],
            {
                f"{each.backend} {each.group} {each.number}": each.begun_at
                for each in collectives.recorded()
                if window.begins <= each.begun_at <= window.ends
            },
        ).write(window.answer_in(directory, os.getpid()))

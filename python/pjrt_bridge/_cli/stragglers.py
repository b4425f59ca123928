"""Which ranks the others wait for, from their samples.

A slow rank's steps take as long as its peers', since each collective evens them out. So this
compares when ranks arrive. It names one only if that is late by much, and steadily.
"""

import collections
import contextlib
import itertools
import math
import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pjrt_bridge._launcher.system import proc, stacks
from pjrt_bridge._launcher.wire.samples import SLICES, Sample, Window

_SECONDS_TO_ANSWER = 3
_LEAST_SHARE = 0.03
_LEAST_STANDARD_ERRORS = 4
_FEWEST_SLICES = 4
_MOST_LINES = 3

Shares = list[dict[int, float]]  # For each slice, the share of it for which each rank was late.


def sample(launches: list[dict[str, Any]], seconds: float) -> None:
    """Adds a "sample" to each."""
    window = Window(now := time.time(), now + seconds)
    awaited = {
        worker["pid"]: window.answer_in(Path(launch["directory"]), worker["pid"])
        for launch in launches
        for worker in launch["workers"]
    }
    answers: dict[int, Sample] = {}
    with contextlib.ExitStack() as tidy:
        for launch in launches:
            with contextlib.suppress(OSError):  # It has ended.
                (request := window.request_in(Path(launch["directory"]))).touch()
                tidy.callback(request.unlink, missing_ok=True)
        stacks.nudge(awaited)
        while awaited and time.time() < window.ends + _SECONDS_TO_ANSWER:
            time.sleep(0.05)
            for pid, path in [*awaited.items()]:
                with contextlib.suppress(OSError):
                    answers[pid] = Sample.take_from(path)
                if pid in answers or not proc.is_alive(pid):
                    del awaited[pid]
    for launch in launches:
        firsts = {worker["pid"]: worker["rank"] for worker in reversed(launch["workers"])}
        samples = {rank: answers[pid] for pid, rank in firsts.items() if pid in answers}
        silent = sorted({*firsts.values()} - samples.keys())
        launch["sample"] = {"seconds": seconds, "silent": silent, **judge(samples)}


def judge(samples: Mapping[int, Sample]) -> dict[str, Any]:
    evidence = [_late_for_collectives(samples), _late_for_exchanges(samples)]
    evidence = [shares for shares in evidence if len(shares) >= _FEWEST_SLICES]
    slow = []
    for rank in sorted(samples):
        if share := max((_steady_excess(rank, shares) for shares in evidence), default=0):
            slow.append(
                {"rank": rank, "share": round(share, 3), "lines": _own_lines(rank, samples)}
            )
    return {"is_conclusive": bool(evidence), "slow": slow}


def _late_for_collectives(samples: Mapping[int, Sample]) -> Shares:
    by_name = collections.defaultdict[str, dict[int, float]](dict)
    for rank, each in samples.items():
        for name, arrival in each.arrivals.items():
            by_name[name][rank] = arrival
    meetings = sorted((each for each in by_name.values() if len(each) > 1), key=_end_of)
    count = min(len(meetings) - 1, SLICES)
    edges = (
        [index * (len(meetings) - 1) // count for index in range(count + 1)] if count > 0 else []
    )
    shares = []
    counted_until = dict.fromkeys(samples, _end_of(meetings[0]) if meetings else 0)
    for first, last in itertools.pairwise(edges):
        late = dict.fromkeys(samples, 0.0)
        for meeting in meetings[first + 1 : last + 1]:
            usual = statistics.median_low(meeting.values())
            for rank, arrival in meeting.items():
                # DDP has several under way at once, and a rank is late for those together.
                late[rank] += max(arrival - max(usual, counted_until[rank]), 0)
                counted_until[rank] = max(counted_until[rank], arrival)
        length = max(_end_of(meetings[last]) - _end_of(meetings[first]), 1e-9)
        shares.append({rank: seconds / length for rank, seconds in late.items()})
    return shares


def _end_of(meeting: dict[int, float]) -> float:
    return max(meeting.values())


def _late_for_exchanges(samples: Mapping[int, Sample]) -> Shares:
    """The rank that comes last waits least."""
    if len(samples) < 2 or not any(any(each.in_exchanges) for each in samples.values()):
        return []
    return [{rank: -each.in_exchanges[n] for rank, each in samples.items()} for n in range(SLICES)]


def _steady_excess(rank: int, shares: Shares) -> float:
    """0 unless it is clear."""
    excesses = [
        each[rank] - statistics.median(share for other, share in each.items() if other != rank)
        for each in shares
    ]
    mean, error = statistics.fmean(excesses), statistics.stdev(excesses) / math.sqrt(len(excesses))
    return mean if mean > max(_LEAST_SHARE, _LEAST_STANDARD_ERRORS * error) else 0


def _own_lines(rank: int, samples: Mapping[int, Sample]) -> list[dict[str, Any]]:
    """Where it spends more of its time than the others do."""
    others = [each.lines for other, each in samples.items() if other != rank]
    extra = {
        line: share - statistics.median(each.get(line, 0) for each in others)
        for line, share in samples[rank].lines.items()
    }
    most = sorted(extra, key=lambda line: -extra[line])[:_MOST_LINES]
    return [
        {"line": line, "share": round(extra[line], 3)}
        for line in most
        if extra[line] > max(extra[most[0]] / 4, 0)
    ]

"""The first DDP step of 8 workers, however few the cores, and their memory then."""

import statistics

from measuring import Row
from startup import from_python, script_of

WORKERS = 8
PEERS = {"spawn": "`mp.spawn`", "forkserver": "`forkserver`"}


def measure(rounds: int) -> list[Row]:
    rows = []
    for name in ("torch", "transformers"):
        samples = [
            {each: from_python(each, script_of(name), WORKERS) for each in ("pjrt-bridge", *PEERS)}
            for _ in range(rounds)
        ]
        for work, figure, unit in (
            ("first launch", "first", "s"),
            ("later launches", "later", "s"),
            ("memory (summed PSS)", "memory", "MB"),
        ):
            ours = statistics.median(sample["pjrt-bridge"][figure] for sample in samples)
            for peer, label in PEERS.items():
                theirs = statistics.median(sample[peer][figure] for sample in samples)
                goal = 3.5 if (figure, peer) == ("memory", "spawn") else None
                rows.append(Row(f"8 {name} workers, {work}", unit, ours, label, theirs, goal))
    return rows

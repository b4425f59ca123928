"""What the benchmarks share."""

import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
COMMAND = str(Path(sys.executable).with_name("pjrt-bridge"))
DEADLINE = 600


@dataclass
class Row:
    """Our figure beside a peer's. The goal is met if `peer / ours` is at least `goal`."""

    work: str
    unit: str
    ours: float
    peer_name: str
    peer: float
    goal: float | None = None

    def markdown(self) -> str:
        ratio = self.peer / self.ours
        goal = (
            ""
            if self.goal is None
            else f"{self.goal:g}: {'met' if ratio >= self.goal else 'MISSED'}"
        )
        ours, peer = (f"{float(f'{value:.3g}'):g} {self.unit}" for value in (self.ours, self.peer))
        return f"| {self.work} | {ours} | {self.peer_name}: {peer} | {ratio:.2f} | {goal} |"


def output_of(*command: object, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )
    if done.returncode != 0:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return done.stdout


def json_of(*command: object, env: dict[str, str] | None = None) -> Any:
    return json.loads(output_of(*command, env=env).splitlines()[-1])


def offline_seconds(*command: object) -> float:
    """The last number that a Python program prints, in a network namespace with only loopback.
    Ray and Monarch listen on every interface, and may report their use.
    """
    unshare = ["unshare", "-n" if os.geteuid() == 0 else "-rn"]
    with_loopback = [sys.executable, HERE.parent / "tests/support/with_loopback.py"]
    env = {"RAY_USAGE_STATS_ENABLED": "0"}
    printed = output_of(*unshare, *with_loopback, sys.executable, *command, env=env)
    return float(re.findall(r"(?m)^[\d.e-]+$", printed)[-1])


def medians(rounds: int, **measures: Callable[[], float]) -> dict[str, float]:
    """Takes the measures in turn, so that a slow spell of the machine falls on all of them."""
    samples = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in measures}

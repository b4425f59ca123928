"""The wait before a script's first training step, with a worker for each core.

Run by itself, it takes options for the scripts and launchers to measure.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from measuring import COMMAND, HERE, Row, output_of

SCRIPTS = ("torch", "lightning", "transformers", "untidy")
WORKERS = min(len(os.sched_getaffinity(0)), 8)
LATER_LAUNCHES = 5
LATER_SPAWN, KEPT_WARM = "a later `spawn`", "`run --keep-warm`, edited"
ENVIRONMENT = {"PYTHONPATH": str(HERE.absolute()), "HF_HUB_OFFLINE": "1"}

Figures = dict[str, float]


def script_of(name: str) -> Path:
    return HERE / "first_step" / f"with_{name}.py"


def _reports(*command: object) -> list[Figures]:
    lines = output_of(*command, env=ENVIRONMENT).splitlines()
    return [json.loads(line) for line in lines if line.startswith('{"seconds"')]


def _summary(reports: list[Figures]) -> Figures:
    first, *later = reports
    seconds = statistics.median(report["seconds"] for report in later or [first])
    return {"first": first["seconds"], "later": seconds, "memory": first["megabytes"]}


def from_python(launcher: str, script: Path, workers: int = WORKERS) -> Figures:
    count = 1 if launcher == "spawn" else 1 + LATER_LAUNCHES
    return _summary(_reports(sys.executable, script, launcher, workers, count))


def _from_shell(script: Path, *launcher: object) -> list[Figures]:
    return _reports(*launcher, script, "worker", time.time())


def _torchrun(script: Path) -> Figures:
    command = (sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={WORKERS}")
    return _summary(_from_shell(script, *command))


def _kept_warm(original: Path) -> Figures:
    """The first run is cold. The script is edited before each of the others."""
    command = (COMMAND, "run", "--accelerator", "cpu", "-n", WORKERS, "--keep-warm")
    reports = []
    with tempfile.TemporaryDirectory() as directory:
        script = Path(shutil.copy(original, directory))
        for runs_left in range(LATER_LAUNCHES, -1, -1):
            reports += _from_shell(script, *command, 30 if runs_left else 0)
            script.write_text(f"{script.read_text()}\nEDIT = {runs_left}\n")
    return _summary(reports)


LAUNCHERS: dict[str, Callable[[Path], Figures]] = {
    "spawn": lambda script: from_python("pjrt-bridge", script),
    "mp.spawn": lambda script: from_python("spawn", script),
    "forkserver": lambda script: from_python("forkserver", script),
    "run": _kept_warm,
    "torchrun": _torchrun,
}


def medians(rounds: int, script: Path, launchers: Iterable[str]) -> dict[str, Figures]:
    """Takes the launchers in turn, so that a slow spell of the machine falls on all of them."""
    samples = [{name: LAUNCHERS[name](script) for name in launchers} for _ in range(rounds)]
    return {
        name: {key: statistics.median(sample[name][key] for sample in samples) for key in figures}
        for name, figures in samples[0].items()
    }


def measure(rounds: int, scripts: Iterable[str] = SCRIPTS) -> list[Row]:
    rows = []
    for name in scripts:
        took = medians(rounds, script_of(name), LAUNCHERS)
        for work, ours, figure, peer, goal in (
            (LATER_SPAWN, "spawn", "later", "mp.spawn", 6 if name == "untidy" else 20),
            (LATER_SPAWN, "spawn", "later", "forkserver", None),
            (KEPT_WARM, "run", "later", "torchrun", 6 if name == "untidy" else 15),
            ("the first `spawn`", "spawn", "first", "mp.spawn", None),
            ("the first `spawn`", "spawn", "first", "forkserver", None),
            ("the first `run`", "run", "first", "torchrun", None),
        ):
            label = peer if peer == "torchrun" else f"`{peer}`"
            seconds = took[ours][figure]
            rows.append(Row(f"{name}: {work}", "s", seconds, label, took[peer][figure], goal))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scripts", nargs="+", choices=SCRIPTS, default=SCRIPTS)
    parser.add_argument("--launchers", nargs="+", choices=LAUNCHERS, default=[*LAUNCHERS])
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    for name in options.scripts:
        for launcher, took in medians(options.rounds, script_of(name), options.launchers).items():
            print(f"{name}, {launcher}: first {took['first']:.2f} s, later {took['later']:.3f} s")


if __name__ == "__main__":
    main()

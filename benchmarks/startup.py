"""The wait before the first training step, and the memory of the workers then."""

import json
import statistics
import sys
import time

from measuring import COMMAND, HERE, Row, json_of, medians, output_of

JOB = HERE / "ddp_job.py"
LATER_LAUNCHES = 5
IMPORTS = """
import gc, os, time
gc.disable()
started = time.time()
import torch, torch._dynamo
print(time.time() - started, flush=True)
os._exit(0)
"""


def _launches(launcher: str, count: int) -> dict[str, float]:
    lines = output_of(sys.executable, JOB, launcher, count).splitlines()
    first, *later = (json.loads(line) for line in lines if line.startswith("{"))
    seconds = statistics.median(launch["seconds"] for launch in later or [first])
    figures = {"first": first["seconds"], "later": seconds, "memory": first["megabytes"]}
    return figures | {"imports": _imports_alone()} if launcher == "pjrt-bridge" else figures


def _command(*launcher: object) -> float:
    return float(json_of(*launcher, JOB, "worker", time.time())["seconds"])


def _imports_alone() -> float:
    """No launcher can reach the first step sooner than one process can import what it needs."""
    return float(output_of(sys.executable, "-c", IMPORTS, env={"OMP_NUM_THREADS": "1"}))


def measure(rounds: int) -> list[Row]:
    counts = {"pjrt-bridge": 1 + LATER_LAUNCHES, "spawn": 1, "forkserver": 1 + LATER_LAUNCHES}
    samples = [
        {name: _launches(name, count) for name, count in counts.items()} for _ in range(rounds)
    ]

    def median(launcher: str, figure: str) -> float:
        return statistics.median(sample[launcher][figure] for sample in samples)

    rows = []
    for work, figure, unit, goal in (
        ("8 workers to their first DDP step, first launch", "first", "s", 6),
        ("The same, later launches", "later", "s", 40),
        ("Memory of the launch (summed PSS)", "memory", "MB", 4),
    ):
        ours = median("pjrt-bridge", figure)
        rows.append(Row(work, unit, ours, "`mp.spawn`", median("spawn", figure), goal))
        rows.append(Row(work, unit, ours, "`forkserver`", median("forkserver", figure)))
    floor, first = median("pjrt-bridge", "imports") * 1e3, median("pjrt-bridge", "first") * 1e3
    rows.append(Row("Our first launch, against its floor", "ms", first, "the imports alone", floor))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=8"]
    seconds = medians(
        rounds,
        ours=lambda: _command(COMMAND, "run", "--accelerator", "cpu", "-n", 8),
        peer=lambda: _command(*torchrun),
    )
    return [
        *rows,
        Row("`pjrt-bridge run -n 8`", "s", seconds["ours"], "torchrun", seconds["peer"], 6),
    ]

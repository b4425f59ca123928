"""The cost of a new process's first answer, and of the calls that a training loop repeats."""

import functools
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

import pjrt_bridge as pb
from measuring import HERE, Row, medians, output_of

XLA_PYTHON = HERE.parent / ".venv-xla/bin/python"
ON_CPU = {"PJRT_DEVICE": "CPU", "JAX_PLATFORMS": "cpu"}

ADD = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.add %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""
# Each defines `ours` and `peer`, which TIME then calls in turn in the one process.
COUNTING = """
import pjrt_bridge as pb, torch_xla.runtime as xr
ours, peer, argument, number = pb.world_size, xr.world_size, "", 500_000
"""
DISPATCH = f"""
import jax, numpy as np, pjrt_bridge as pb
x = np.ones(4, np.float32)
ours, peer = pb.init().compile({ADD!r}), jax.jit(lambda x: x + x)
ours_x, peer_x, argument, number = pb.init().put(x), jax.device_put(x), "{{}}_x", 20_000
"""
TIME = """
import statistics, timeit
calls = [f"{name}({argument.format(name)})" for name in ("ours", "peer")]
timers = [timeit.Timer(call, globals=globals()) for call in calls]
samples = [[timer.timeit(number) / number for timer in timers] for _ in range(15)]
print(*map(statistics.median, zip(*samples)))
"""


def _plain_python(directory: str) -> Path:
    """An interpreter that sees this environment's packages but runs none of its start-up hooks."""
    venv.create(directory, symlinks=True)
    (packages,) = Path(directory).glob("lib/python*/site-packages")
    (packages / "outer.pth").write_text(sysconfig.get_path("platlib"))
    return Path(directory, "bin/python")


def _process_milliseconds(python: Path, code: str) -> float:
    started = time.perf_counter()
    output_of(python, "-c", code, env=ON_CPU)
    return (time.perf_counter() - started) * 1e3


def _per_call(python: object, setup: str, scale: float) -> tuple[float, float]:
    ours, peer = output_of(python, "-c", setup + TIME, env=ON_CPU).split()
    return float(ours) * scale, float(peer) * scale


def measure(rounds: int) -> list[Row]:
    plugin = pb.discover()["cpu"].plugin
    programs = {
        "bare": "pass",
        "count": "import pjrt_bridge as pb; pb.world_size()",
        "devices": "import pjrt_bridge as pb; pb.devices()",
        "pypjrt": f"import pypjrt; c = pypjrt.Client.create({plugin!r}); c.devices().__enter__()",
        "jax": "import jax; jax.devices()",
    }
    with tempfile.TemporaryDirectory() as directory:
        run = functools.partial(_process_milliseconds, _plain_python(directory))
        took = medians(
            rounds * 7, **{name: functools.partial(run, code) for name, code in programs.items()}
        )
    counting, cached = _per_call(XLA_PYTHON, COUNTING, 1e9)
    dispatch, jitted = _per_call(sys.executable, DISPATCH, 1e6)
    with_devices = "New process: import and `devices()`"
    return [
        Row(
            "New process: import and `world_size()`",
            "ms",
            took["count"],
            "bare Python",
            took["bare"],
            0.5,
        ),
        Row(with_devices, "ms", took["devices"], "pypjrt", took["pypjrt"], 2.5),
        Row(with_devices, "ms", took["devices"], "jax", took["jax"], 15),
        Row("One `world_size()` call", "ns", counting, "torch_xla's cached one", cached, 0.5),
        Row("Dispatch of a tiny program", "µs", dispatch, "`jax.jit`", jitted, 1),
    ]

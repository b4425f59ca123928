"""How a launch's cost grows with its workers, and how soon a failure reaches the caller."""

import functools
import importlib
import sys
import tempfile
import time
from pathlib import Path

import pjrt_bridge as pb
from measuring import Row, medians, output_of

CHIPS_PER_HOST = 4
PLACEMENT = """
import time, pjrt_bridge as pb
started = time.perf_counter()
pb.replication_devices()
print(time.perf_counter() - started)
"""


def _milliseconds_per_worker(count: int) -> float:
    started = time.perf_counter()
    pb.spawn(abs, nprocs=count, accelerator="cpu")
    return (time.perf_counter() - started) * 1e3 / count


def _fail_late(rank: int) -> None:
    time.sleep(0.5 if rank == 0 else 60)
    raise TimeoutError(time.monotonic())


def _failure_milliseconds() -> float:
    try:
        pb.spawn(_fail_late, nprocs=8, accelerator="cpu")
    except pb.WorkerError as error:
        if error.__cause__:
            return float(time.monotonic() - error.__cause__.args[0]) * 1e3
    raise RuntimeError("The launch did not fail as it should.")


def _mesh_nanoseconds(root: str, replicas: int) -> float:
    hosts = replicas // CHIPS_PER_HOST
    variables = {
        "PJRT_BRIDGE_SYSROOT": root,
        "TPU_WORKER_HOSTNAMES": ",".join(f"host-{index:05}" for index in range(hosts)),
        "TPU_WORKER_ID": str(hosts - 1),
        "TPU_HOST_BOUNDS": f"1,1,{hosts}",
    }
    started = time.perf_counter()
    plan = pb.native._plan_launch("spawn", "tpu", "auto", None, None, variables)
    elapsed = time.perf_counter() - started
    return elapsed * 1e9 / len(str(plan.shared_environment["TPU_PROCESS_ADDRESSES"]).split(","))


def _placement_nanoseconds(replicas: int) -> float:
    hosts = replicas // CHIPS_PER_HOST
    step = {
        "STEP_ID": 0,
        "STEP_NUM_TASKS": replicas,
        "STEP_NUM_NODES": hosts,
        "STEP_TASKS_PER_NODE": ",".join(["3", "5"] * (hosts // 2)),
        "PROCID": replicas - 1,
        "NODEID": hosts - 1,
        "LOCALID": 4,
    }
    env = {f"SLURM_{name}": str(value) for name, value in step.items()}
    return float(output_of(sys.executable, "-c", PLACEMENT, env=env)) * 1e9 / replicas


def _describe_tpu_host(root: Path) -> None:
    (root / "dev").mkdir()
    for chip in range(CHIPS_PER_HOST):
        function = root / f"sys/bus/pci/devices/0000:00:0{chip}.0"
        function.mkdir(parents=True)
        (function / "vendor").write_text("0x1ae0")
        (function / "device").write_text("0x005e")
        (root / f"dev/accel{chip}").touch()


def measure(rounds: int) -> list[Row]:
    importlib.import_module("torch")  # So that the template is as heavy as a user's.
    pb.spawn(abs, accelerator="cpu")
    with tempfile.TemporaryDirectory() as root:
        _describe_tpu_host(Path(root))
        took = medians(
            rounds * 3,
            few=functools.partial(_milliseconds_per_worker, 8),
            many=functools.partial(_milliseconds_per_worker, 80),
            failure=_failure_milliseconds,
            small_mesh=functools.partial(_mesh_nanoseconds, root, 1024),
            large_mesh=functools.partial(_mesh_nanoseconds, root, 65536),
            small_job=functools.partial(_placement_nanoseconds, 1024),
            large_job=functools.partial(_placement_nanoseconds, 65536),
        )
    pb.shutdown()
    return [
        Row(
            "Launch time per worker at 80 workers", "ms", took["many"], "ours at 8", took["few"], 1
        ),
        Row(
            "An exception in 1 of 8 workers reaches the caller",
            "ms",
            took["failure"],
            "budget",
            250,
            1,
        ),
        Row(
            "TPU environments per replica at 65,536",
            "ns",
            took["large_mesh"],
            "ours at 1,024",
            took["small_mesh"],
            1,
        ),
        Row(
            "Placement and names per replica at 65,536",
            "ns",
            took["large_job"],
            "ours at 1,024",
            took["small_job"],
            1,
        ),
    ]

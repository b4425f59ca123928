"""The real TorchTPU on a pretend bus, with a CPU plugin where libtpu would be."""

import ast
import json
import shlex
import sys

import pytest

from support.hosts import srun
from support.running import COMMAND, PROGRAMS, ROOT, run
from support.tpu.bus import Bus, on_bus, skip_unless_mountable

SITE = ROOT / "build/torch-tpu"
JOB = PROGRAMS / "torch_tpu/job.py"
# What TorchTPU sets for libtpu, whatever was there.
REPLACED = [
    "CLOUD_TPU_TASK_ID", "TPU_VISIBLE_CHIPS", "TPU_HOST_BOUNDS", "TPU_PROCESS_BOUNDS",
    "TPU_CHIPS_PER_HOST_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_PORT",
    "TPU_PROCESS_ADDRESSES",
]  # fmt: skip

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (SITE / "torch_tpu").is_dir(), reason="needs `make build/torch-tpu/.installed`"
    ),
]


class Machine:
    def __init__(self, folder, library):
        self.bus, self.log = folder / "bus", folder / "log"
        self.log.mkdir()
        self.variables = {
            "PJRT_DEVICE": "",
            "PYTHONPATH": str(SITE),
            "TPU_LIBRARY_PATH": library,
            "DISGUISED_PLUGIN": str(SITE / "lammps_jax_pjrt_cpu/pjrt_c_api_cpu_plugin.so"),
            "TPU_LOG_DIR": str(self.log),
        }

    def run(self, *command, chips=("v6e", 8), env=None):
        Bus.of(chips[0], range(chips[1])).build(self.bus)
        return run(*on_bus(self.bus), *command, env=self.variables | (env or {}), timeout=600)

    def loaders(self):
        """The processes that loaded the TPU library."""
        return {int(file.name.partition("-")[2]) for file in self.log.glob("loaded-*")}

    def told(self):
        """By process, the variables under which it made its client."""
        return {
            int(file.name.partition("-")[2]): dict(
                entry.split("=", 1) for entry in file.read_text().split("\0")[:-1]
            )
            for file in self.log.glob("told-*")
        }

    def reports(self):
        """Each rank's, once it is checked that TorchTPU passed on our layout unchanged."""
        reports = [json.loads(file.read_text()) for file in sorted(self.log.glob("report-*"))]
        for report in reports:
            told = report["told"] = self.told()[report["pid"]]
            assert report["device"] == "tpu"
            assert [told[name] for name in REPLACED] == [report["ours"][name] for name in REPLACED]
        return reports


@pytest.fixture
def machine(tmp_path, build_fake):
    skip_unless_mountable()
    return Machine(tmp_path, build_fake("cpu_as_libtpu"))


def told(reports, name):
    return [report["told"][name] for report in reports]


def test_the_example_trains_on_the_chip_that_was_chosen(machine):
    done = machine.run(COMMAND, "run", "--devices", "5,", ROOT / "examples/train_on_tpu.py")
    assert done.stdout.splitlines()[-1] == "slope 3.00 on 1 tpu devices"
    [(worker, variables)] = machine.told().items()
    assert (variables["TPU_VISIBLE_CHIPS"], machine.loaders()) == ("5", {worker})


def test_a_script_for_torchrun_runs_on_the_cores_of_one_7x_chip(machine):
    stale = {"TORCH_TPU_TOPOLOGY": "2,2,1,2", "TORCH_TPU_SLICEBUILDER_ADDRESSES": "old:1"}
    machine.run(COMMAND, "run", "--devices", "6,7", JOB, "plain", chips=("7x", 8), env=stale)
    reports = machine.reports()
    assert [report["group"] for report in reports] == [["tpu_dist", 0, 2], ["tpu_dist", 1, 2]]
    assert told(reports, "TPU_VISIBLE_CHIPS") == ["6", "7"]
    assert told(reports, "TPU_PROCESS_BOUNDS") == ["1,1,1,2"] * 2
    assert machine.loaders() == {report["pid"] for report in reports}


def test_spawn_and_process_group_from_a_caller_that_has_imported_torch(machine):
    machine.run(sys.executable, JOB, "group", json.dumps({"devices": [3, 2]}))
    reports = machine.reports()
    assert [report["group"] for report in reports] == [["tpu_dist", 0, 2], ["tpu_dist", 1, 2]]
    assert told(reports, "TPU_VISIBLE_CHIPS") == ["3", "2"]
    assert len(machine.loaders()) == 3  # The workers and their caller, but no template.


def test_tasks_of_srun_join_with_or_without_spawn(machine):
    tasks = [
        ["env", *map("=".join, srun(task, [2]).items()), sys.executable, str(JOB), "group", *more]
        for task, more in enumerate([[], ["{}"]])
    ]
    both = f"{shlex.join(tasks[0])} & {shlex.join(tasks[1])} && wait $!"
    machine.run("sh", "-c", both, env={"TPU_VISIBLE_CHIPS": "4,5"})
    reports = machine.reports()
    assert [report["group"] for report in reports] == [["tpu_dist", 0, 2], ["tpu_dist", 1, 2]]
    assert told(reports, "TPU_VISIBLE_CHIPS") == ["4", "5"]


def test_process_group_alone_takes_the_first_chip_of_the_mask(machine):
    env = {"TPU_VISIBLE_CHIPS": "6,7", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    machine.run(sys.executable, JOB, "group", env=env)
    [report] = machine.reports()
    assert (report["group"], report["told"]["TPU_VISIBLE_CHIPS"]) == (["tpu_dist", 0, 1], "6")
    assert "RANK" not in report["ours"]


def test_a_cpu_launch_preloads_torch_and_never_loads_the_tpu_library(machine):
    script = PROGRAMS / "torch_tpu/on_cpu.py"
    # With this rendezvous torchrun takes part, and imports torch too.
    run_on = f"{COMMAND} run --accelerator cpu -n 1 --nnodes 2 --rdzv-backend c10d"
    one_host = f"{run_on} --rdzv-endpoint 127.0.0.1:29400 --local-addr 127.0.0.1 {script}"
    done = machine.run("sh", "-c", f"{one_host} & {one_host} && wait $!")
    assert [*map(ast.literal_eval, done.stdout.splitlines())] == [(3.0, False, True)] * 2
    assert machine.loaders() == set()


def test_two_slices_get_from_torch_tpu_what_we_planned(machine):
    job = {"MEGASCALE_NUM_SLICES": "2", "MEGASCALE_COORDINATOR_ADDRESS": "127.0.0.1:8081"}
    slices = [f"MEGASCALE_SLICE_ID={n} {COMMAND} run {JOB} group" for n in range(2)]
    both = f"{slices[0]} & {slices[1]} && wait $!"
    done = machine.run("sh", "-c", both, chips=("7x", 2), env=job)
    assert "meet on port 8080, not 8081" in done.stderr
    reports = machine.reports()
    assert [report["group"] for report in reports] == [["tpu_dist", n, 4] for n in range(4)]
    assert told(reports, "CLOUD_TPU_TASK_ID") == ["0", "1"] * 2
    assert told(reports, "MEGASCALE_COORDINATOR_ADDRESS") == ["127.0.0.1:8080"] * 4
    for name in ("MEGASCALE_PORT", "MEGASCALE_DEBUG_PORT"):
        assert told(reports, name) == [report["ours"][name] for report in reports]
    assert not any("SKIP_MEGASCALE_PJRT_CLIENT" in report["told"] for report in reports)

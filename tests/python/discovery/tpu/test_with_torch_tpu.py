"""Plans and findings where TorchTPU is installed, with just its package's record."""

import json
import shutil

import pytest

import pjrt_bridge as pb
from support.hosts import srun
from support.running import COMMAND, answer, answer_of, run, write
from support.tpu.plans import environments

AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"


def record(site, name, version, requires="", entry_points=""):
    folder = site / f"{name}-{version}.dist-info"
    write(folder / "METADATA", f"Name: {name}\nVersion: {version}\n{requires}")
    write(folder / "entry_points.txt", entry_points)
    return folder


@pytest.fixture
def site(tmp_path, monkeypatch):
    folder = tmp_path / "site"
    backend = "[torch.backends]\ntorch_tpu = torch_tpu._loader:load"
    record(folder, "torch_tpu", "0.2.0", "Requires-Dist: libtpu>=0.0.50\n", backend)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
    return folder


def imports_under(accelerator):
    plan = pb.native._plan_launch("spawn", accelerator, "auto", None, None, {})
    return plan.import_environment.get(AUTOLOAD), sorted(plan.unsafe_imports)


def test_torch_is_preloaded_only_where_it_would_not_load_the_tpu_library(host, site):
    host.tpus("v6e", 4).gpus(1)
    assert imports_under("tpu") == (None, ["torch", "torch_tpu"])
    assert imports_under("cpu") == imports_under("cuda") == ("0", ["torch_tpu"])
    record(site, "torch_npu", "1", entry_points="[torch.backends]\nnpu = npu:load")
    assert imports_under("cuda") == (None, ["torch", "torch_tpu"])
    assert imports_under("cpu") == ("0", ["torch_tpu"])


@pytest.mark.slow
def test_nor_does_the_template_of_our_mp_spawn_load_it(site):
    write(site / "torch_tpu/_loader.py", "import os\nPID = os.getpid()\ndef load(): pass")
    assert answer_of("torch_tpu/plain_spawn.py") is True


def test_without_torch_tpu_a_launch_leaves_torchs_backends_alone(host):
    host.tpus("v6e", 4)
    assert imports_under("cpu") == imports_under("tpu") == (None, [])


def test_a_process_of_several_devices_has_no_mesh_for_torch_tpu(host):
    host.tpus("v6e", 4)
    assert environments("auto", 2)[0]["TORCH_TPU_TOPOLOGY"] is None


@pytest.mark.parametrize(
    ("task", "fits"),
    [
        (srun(1, [1, 1]), True),
        (srun(0, [1, 1]), False),  # The launcher's first host is the slice's second.
        (srun(5, [4, 4]), True),
        (srun(5, [4, 4], SLURM_PROCID=3), False),  # Dealt in turn.
        (srun(1, [4]), False),
    ],
)
def test_ranks_that_would_misplace_torch_tpu_withhold_its_mesh(host, site, task, fits):
    host.tpus("v6e", 4)
    code = """
        from support.tpu.plans import plan
        print((plan().shared_environment["TORCH_TPU_TOPOLOGY"], "TorchTPU" in str(plan().warnings)))
    """
    env = task | {"TPU_WORKER_HOSTNAMES": "a,b", "TPU_WORKER_ID": "1"}
    assert answer(code, env=env) == (("2,4,1", False) if fits else (None, True))


@pytest.mark.slow
def test_process_group_refuses_a_task_that_torch_tpu_would_abort(host, site):
    host.tpus("v6e", 4)
    code = """
        from pjrt_bridge.integrations.torch import process_group
        try:
            process_group().__enter__()
        except pb.FailedPreconditionError as error:
            print(repr(error.message))
    """
    env = srun(1, [2], TPU_VISIBLE_CHIPS=1) | {AUTOLOAD: "0"}
    assert "no place in a mesh for TorchTPU. This task sees 1 tpu device" in answer(code, env=env)


@pytest.mark.parametrize(("generation", "fact"), [("v6e", "0.2.0"), ("v4", "cannot use these")])
@pytest.mark.slow
def test_the_doctor_reports_it_and_a_libtpu_that_is_too_old(
    host, site, fake_plugin, generation, fact
):
    host.tpus(generation, 1)
    write(record(site, "libtpu", "0.0.9") / "RECORD", "libtpu/libtpu.so,,\n")
    (site / "libtpu").mkdir()
    shutil.copy(fake_plugin, site / "libtpu/libtpu.so")
    command = [COMMAND, "doctor", "--accelerator", "tpu", "--json"]
    printed = run(*command, env={"TPU_LIBRARY_PATH": ""}, status=1).stdout
    finding = json.loads(printed)["accelerators"]["tpu"]
    assert fact in finding["facts"]["TorchTPU"]
    assert "torch_tpu 0.2.0 needs libtpu 0.0.50 or later, not 0.0.9" in finding["problem"]

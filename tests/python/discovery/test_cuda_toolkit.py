"""Which of the two CUDA builds suits a host, and the advice when it is not installed."""

import json
import sys

import pytest

import pjrt_bridge as pb
from support.running import COMMAND, run, write

V100 = "0x1db4"


@pytest.fixture
def site(host, tmp_path, monkeypatch):
    """Describes a host, and makes an empty site-packages the only one."""
    directory = tmp_path / "site"

    def describe(release, plugins=(), torch=None, device_id="0x2330"):
        line = f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {release}.54.15  Tue Mar  5 2024"
        host.gpus(1).write("proc/driver/nvidia/version", line)
        host.pci("0000:00:00.0", device=device_id)
        for major in plugins:
            write(directory / f"jax_plugins/xla_cuda{major}/xla_cuda_plugin.so", "")
        write(directory / "torch/version.py", f"cuda: Optional[str] = {torch!r}\nhip = None\n")
        return directory

    def discover(*description, **more):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [str(describe(*description, **more))])
            return pb.discover()["cuda"]

    discover.describe = describe
    return discover


@pytest.mark.parametrize(
    ("release", "description", "major"),
    [
        (580, {}, 13),
        (575, {}, 12),
        (580, {"device_id": V100}, 12),
        (590, {"torch": "12.8"}, 12),
        (590, {"torch": "13.0"}, 13),
    ],
)
def test_the_driver_the_gpus_and_torch_choose_the_build(site, release, description, major):
    extra = {12: "cuda12", 13: "cuda"}[major]
    assert f'pip install "pjrt-bridge[{extra}]"' in site(release, **description).hint
    found = site(release, [12, 13], **description)
    assert (f"xla_cuda{major}" in found.plugin, found.problem) == (True, None)


def test_the_advice_says_which_extra_would_overwrite_torchs_libraries(site):
    assert "The cuda extra would overwrite its NCCL and cuDNN" in site(580, torch="12.8").hint


def test_a_plugin_too_new_for_the_driver_is_a_problem(site):
    found = site(550, [13])
    assert "needs driver 580, and this host has 550.54.15" in found.problem
    assert "pjrt-bridge[cuda12]" in found.hint


def test_the_doctor_finds_the_other_builds_nccl_beside_torch(site):
    directory = site.describe(580, [13], torch="12.8")
    write(directory / "nvidia_nccl_cu13-2.28.0.dist-info/METADATA", "Name: nvidia-nccl-cu13")
    command = [COMMAND, "doctor", "--accelerator", "cuda", "--json"]
    report = json.loads(run(*command, status=1, env={"PYTHONPATH": str(directory)}).stdout)
    found = report["accelerators"]["cuda"]
    assert "same files as nvidia-nccl-cu13" in found["problem"]
    assert "pjrt-bridge[cuda12]" in found["hint"]

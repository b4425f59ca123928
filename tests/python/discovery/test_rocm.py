"""AMD GPUs, on described hosts."""

import json
import os

import pytest

import pjrt_bridge as pb
from support.hosts import amd_uuid, srun
from support.running import COMMAND, answer, run

MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def rocm():
    return pb.discover()["rocm"]


def set_masks(setenv, masks):
    setenv(**{name: mask for name, mask in zip(MASKS, masks, strict=True) if mask is not None})


@pytest.fixture
def fake_rocm(host, fake_plugin, setenv):
    setenv(PJRT_BRIDGE_ROCM_PLUGIN=fake_plugin)
    return host.amd_gpus(4)


def test_the_kernels_topology_lists_the_gpus(host):
    host.amd_gpus(10)
    assert rocm().chips == tuple(pb.Chip("AMD gfx942", f"0000:{n + 1:02x}:00.0") for n in range(10))
    assert rocm().device_count == 10
    assert {pb.resolve(name).accelerator for name in ("auto", " GPU", "ROCm")} == {"rocm"}
    assert pb.resolve(devices="gpu:3, rocm:1").devices == (3, 1)


def test_a_short_count_says_why(host):
    assert rocm().problem == "This host has no AMD GPU."
    host.pci("0000:01:00.0", vendor="0x1002", **{"class": "0x120000"})
    assert "no driver" in rocm().problem
    host.amd_gpus(3)
    (host.root / "dev/dri/renderD136").unlink()
    assert (rocm().device_count, len(rocm().chips)) == (2, 3)
    assert "/dev/dri/renderD136 does not exist" in rocm().problem
    (host.root / "dev/kfd").chmod(0)
    assert (rocm().device_count, "render and video" in rocm().hint) == (0, True)


def test_gpu_means_the_kind_that_can_be_used(host, setenv):
    host.gpus(1).amd_gpus(2)
    assert pb.resolve("gpu").accelerator == "cuda"
    (host.root / "dev/nvidia1").unlink()
    assert pb.resolve("gpu").accelerator == "rocm"


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_processors_own_graphics_is_used_only_by_name(host):
    host.amd_gpus(1, target=110003)
    assert (pb.device_type(), pb.resolve("rocm").devices) == ("CPU", (0,))


@pytest.mark.parametrize(
    ("masks", "gpus"),
    [
        (("3,1", None, None), [3, 1]),
        (("3, 1,", None, None), [3, 1]),
        (("2,2,1", None, None), [2]),
        (("1,x,2", None, None), [1]),
        ((f"{amd_uuid(2).lower()},0", None, None), [2, 0]),
        ((None, "2,2,1", None), [2, 1]),
        ((None, "2, 1", None), [2]),
        ((None, '"2,1"', None), [2, 1]),
        ((None, amd_uuid(3), None), [3]),
        ((None, None, "1,0"), [1, 0]),
        ((None, "3", "1,0"), [3]),
        (("3,1,2", "2,0", None), [2, 3]),
        (("3,1", None, "1"), [1]),
        (("2,3", "2,3", None), []),
        (("", None, None), []),
        ((None, "-1", "0"), []),
    ],
)
def test_the_second_mask_applies_within_the_first(host, setenv, masks, gpus):
    host.amd_gpus(4)
    set_masks(setenv, masks)
    assert rocm().device_count == len(gpus)
    assert [int(label.split()[0]) for label in pb.native._profile("rocm").device_labels] == gpus


@pytest.mark.parametrize(
    ("masks", "devices", "in_worker"),
    [
        ((None, None, None), "auto", (None, None, None)),
        ((None, None, None), [2, 0], (None, "2,0", None)),
        (("3,1,2", None, None), [2, 0], ("3,1,2", "2,0", None)),
        (("3,1,2", None, "2,1"), [1], ("3,1,2", "1", "1")),
    ],
)
def test_workers_see_the_selected_gpus_in_order(host, setenv, masks, devices, in_worker):
    host.amd_gpus(4)
    set_masks(setenv, masks)
    assert {*pb.spawn(lambda rank: (*map(os.environ.get, MASKS),), devices=devices)} == {in_worker}


def test_a_cpu_job_sees_no_amd_gpu(host, setenv):
    host.amd_gpus(2)
    setenv(HIP_VISIBLE_DEVICES="1")
    assert pb.spawn(lambda rank: rocm().device_count, accelerator="cpu") == [0]


def test_each_worker_and_task_takes_its_own_gpu(fake_rocm):
    def options(rank):
        sent = pb.device().attributes
        return pb.device_type(), sent["platform_name"], sent["preallocate"], sent["visible_devices"]

    assert pb.spawn(options, devices=[3, 1]) == [("ROCM", "ROCM", False, [n]) for n in range(2)]
    assert answer("print(pb.device().attributes['visible_devices'])", env=srun(2, [3])) == [2]


def test_a_mask_that_comes_after_the_driver_is_refused(fake_rocm):
    code = """
        pb.init("rocm"), pb.shutdown()
        awake = open(os.environ["PJRT_BRIDGE_SYSROOT"] + "/dev/kfd")
        pb.init("rocm"), pb.shutdown()
        os.environ["HIP_VISIBLE_DEVICES"] = "3"
        try:
            pb.init("rocm")
        except pb.FailedPreconditionError as error:
            print(repr(error.message))
    """
    assert "Device 0 should be GPU 3, but is GPU 1" in answer(
        code, env={"HIP_VISIBLE_DEVICES": "1"}
    )


def test_the_doctor_shows_masks_versions_and_holders(fake_rocm):
    fake_rocm.write("opt/rocm/.info/version", "7.1.0")
    fake_rocm.holder(77, "/dev/kfd", "python")
    env = {"ROCR_VISIBLE_DEVICES": "1", "FAKE_PLUGIN_FAULT": "client"}
    report = run(COMMAND, "doctor", "--accelerator", "gpu", "--json", status=1, env=env).stdout
    facts = json.loads(report)["accelerators"]["rocm"]["facts"]
    assert [facts[name] for name in ("hardware", "variables", "ROCm", "held by")] == [
        "4 x AMD gfx942",
        "ROCR_VISIBLE_DEVICES='1'",
        "7.1.0",
        "process 77 (python): /dev/kfd",
    ]


@pytest.mark.slow
def test_process_group_needs_torch_for_rocm_and_then_uses_its_cuda_names(host):
    host.amd_gpus(2)

    def enter(rank):
        import torch

        from pjrt_bridge.integrations.torch import process_group

        with pytest.raises(pb.FailedPreconditionError, match="rocm devices, but torch"):
            process_group().__enter__()
        selected = []
        torch.version.hip, torch.cuda.set_device = "7.1", selected.append
        with process_group("gloo") as device:
            pb.barrier()  # gloo fails a rank that is still connecting when its peer leaves.
            return str(device), selected == [device]

    assert pb.spawn(enter, timeout=150) == [("cuda:0", True), ("cuda:1", True)]

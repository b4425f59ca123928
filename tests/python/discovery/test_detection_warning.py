"""The choice "auto" never takes the CPU in silence while hardware stands unusable."""

import warnings

import pytest

import pjrt_bridge as pb
from support.running import COMMAND, run

USES = {
    "resolve": lambda: pb.resolve().accelerator.upper(),
    "device_type": pb.device_type,
    "client": lambda: pb.device().platform.upper(),
    "spawn": lambda: pb.spawn(lambda rank: pb.device().platform.upper(), nprocs=2)[0],
}


def warnings_of(*uses):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [use() for use in uses] == ["CPU"] * len(uses)
    # Not a ResourceWarning, which the collector may raise for what an earlier test left.
    return [str(each.message) for each in caught if each.category is RuntimeWarning]


@pytest.mark.parametrize("first", USES)
def test_a_mistyped_mask_warns_once_whatever_meets_it_first(host, setenv, capfd, first):
    host.gpus(2)
    setenv(CUDA_VISIBLE_DEVICES='"0,1"')
    (text,) = warnings_of(USES[first], *USES.values())
    assert all(words in text for words in ("Using cpu", "CUDA_VISIBLE_DEVICES", "PJRT_DEVICE=CPU"))
    assert "Using cpu" not in capfd.readouterr().err  # Workers do not repeat it.


@pytest.mark.parametrize(
    ("describe", "node"),
    [
        (lambda host: host.gpus(1), "/dev/nvidia1"),
        (lambda host: host.amd_gpus(2), "/dev/kfd"),
        (lambda host: host.tpus("v4", 1), "/dev/accel0"),
    ],
)
def test_a_forbidden_node_is_named(host, describe, node):
    (describe(host).root / node[1:]).chmod(0)
    (text,) = warnings_of(pb.device_type)
    assert node in text


def test_hardware_without_a_driver_is_named(host):
    host.pci("0000:00:00.0", vendor="0x10de", **{"class": "0x030200"})
    assert ["no driver" in text for text in warnings_of(pb.device_type)] == [True]


@pytest.mark.parametrize(
    "choice",
    [
        {"CUDA_VISIBLE_DEVICES": ""},
        {"CUDA_VISIBLE_DEVICES": "-1"},
        {"CUDA_VISIBLE_DEVICES": " -1,\n"},
        {"CUDA_VISIBLE_DEVICES": "x", "PJRT_DEVICE": "cpu"},
    ],
)
def test_a_choice_is_quiet(host, setenv, choice):
    host.gpus(2).amd_gpus(2)
    setenv(**choice)
    assert warnings_of(*USES.values()) == []


def test_naming_the_cpu_is_quiet(host, setenv):
    host.gpus(2)
    setenv(CUDA_VISIBLE_DEVICES="x")
    assert warnings_of(lambda: pb.spawn(lambda rank: pb.device_type(), accelerator="cpu")[0]) == []


def test_run_warns_once(host):
    host.gpus(2)
    done = run(COMMAND, "run", "-n", 2, "--exec", "true", env={"CUDA_VISIBLE_DEVICES": "gpu0"})
    assert done.stderr.count("Using cpu") == 1

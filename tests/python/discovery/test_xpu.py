"""Intel's GPUs, on described hosts."""

import json
import os

import pytest

import pjrt_bridge as pb
from support.hosts import srun
from support.running import COMMAND, answer, run, write

MASK, SELECTOR = "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"
HIERARCHY, BUS_ORDER = "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER"


def xpu():
    return pb.discover()["xpu"]


def labels():
    return pb.native._profile("xpu").device_labels


def entries():
    return [label.split()[0] for label in labels()]


def doctor(*options, **keywords):
    return json.loads(run(COMMAND, "doctor", "--json", *options, **keywords).stdout)["accelerators"]


@pytest.fixture
def fake_xpu(host, fake_plugin, setenv):
    setenv(PJRT_BRIDGE_XPU_PLUGIN=fake_plugin)
    return host.intel_max_gpus(2)


def test_cards_are_listed_in_the_order_of_the_bus(host):
    host.intel_gpu("0000:b1:00.0").intel_gpu("0000:18:00.0", "0x56a0", "i915")
    host.pci("0000:00:1f.6", vendor="0x8086", **{"class": "0x020000"})  # Intel's network card.
    assert xpu().chips == (
        pb.Chip("Intel GPU 0x56a0", "0000:18:00.0"),
        pb.Chip("Intel GPU 0xe20b", "0000:b1:00.0"),
    )
    assert {pb.resolve(name).accelerator for name in ("auto", " GPU", "Xpu ")} == {"xpu"}
    assert pb.resolve(devices="gpu:1, xpu:0,").devices == (1, 0)


@pytest.mark.parametrize("driver", ["i915", "xe"])
@pytest.mark.parametrize(
    ("hierarchy", "count"), [(None, 2), ("FLAT", 2), ("COMBINED", 2), ("COMPOSITE", 1)]
)
def test_the_hierarchy_says_whether_a_tile_is_a_device(host, setenv, driver, hierarchy, count):
    host.intel_gpu("0000:29:00.0", "0x0bd5", driver, tiles=2)
    setenv(**{HIERARCHY: hierarchy} if hierarchy else {})
    assert xpu().device_count == count
    assert xpu().chips == (pb.Chip("Intel Data Center GPU Max (2 tiles)", "0000:29:00.0"),)


def test_a_card_that_has_virtual_functions_counts_as_those(host):
    for function in range(3):
        host.intel_gpu(f"0000:4d:00.{function}", "0x56c0", "i915")
    host.pci("0000:4d:00.0", sriov_numvfs="2")
    assert [chip.address for chip in xpu().chips] == ["0000:4d:00.1", "0000:4d:00.2"]


def test_a_short_count_says_why(host):
    assert xpu().problem == "This host has no Intel GPU."
    host.pci("0000:01:00.0", vendor="0x8086", **{"class": "0x038000"})
    assert ("no driver" in xpu().problem, "xe or i915" in xpu().hint) == (True, True)
    host.intel_max_gpus(3)
    (host.root / "dev/dri/renderD129").unlink()
    assert (xpu().device_count, len(xpu().chips)) == (4, 3)
    assert "/dev/dri/renderD129 does not exist" in xpu().problem
    for node in ("renderD128", "renderD130"):
        (host.root / "dev/dri" / node).chmod(0)
    assert (xpu().device_count, "render group" in xpu().hint) == (0, True)
    with pytest.warns(RuntimeWarning, match="xpu devices cannot be used"):
        assert pb.device_type() == "CPU"


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_processors_own_graphics_is_used_only_by_name_and_when_alone(host):
    host.intel_graphics()
    assert (pb.device_type(), pb.resolve("xpu").devices) == ("CPU", (0,))
    assert doctor()["xpu"]["status"] == "absent"
    host.intel_gpu("0000:03:00.0")
    assert (pb.device_type(), labels()) == ("XPU", ["0 (xpu:0, at 0000:03:00.0)"])


def test_gpu_means_another_vendors_card_before_the_processors_graphics(host):
    host.intel_graphics().gpus(1)
    (host.root / "dev/nvidia1").unlink()
    with pytest.raises(pb.NotFoundError, match="/dev/nvidia1"):
        pb.resolve("gpu")


@pytest.mark.parametrize(
    ("hierarchy", "mask", "left", "problem"),
    [
        ("FLAT", "3,1", ["1", "3"], "leaves 2"),
        ("FLAT", " 3, 1,1,", ["1", "3"], "leaves 2"),
        ("FLAT", "", ["0", "1", "2", "3"], None),
        ("FLAT", "default", ["0", "1", "2", "3"], None),
        ("FLAT", "9,2", ["2"], "names no device"),
        ("FLAT", "0.1,2", ["2"], "only with ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"),
        ("FLAT", "1,x", [], "not a number"),
        ("COMPOSITE", "1,2", ["1"], "names no device"),
        ("COMPOSITE", "1.1,0.0,0.1", ["0.0,0.1", "1.1"], None),
        ("COMPOSITE", "0.2", [], "names no device"),
    ],
)
def test_the_mask_is_read_as_the_driver_reads_it(fake_xpu, setenv, hierarchy, mask, left, problem):
    setenv(**{HIERARCHY: hierarchy, MASK: mask})
    assert (entries(), xpu().device_count) == (left, len(left))
    assert problem in xpu().problem if problem else xpu().problem is None


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_cpu_job_sees_no_intel_gpu_and_is_not_warned(host, setenv):
    host.intel_max_gpus(1)
    assert pb.spawn(lambda rank: xpu().device_count, accelerator="cpu") == [0]
    setenv(**{MASK: "-1"})
    assert pb.device_type() == "CPU"


@pytest.mark.parametrize(
    ("variables", "devices", "in_worker", "own"),
    [
        ({}, "auto", (None, None), [0, 1, 2, 3]),
        ({}, [3, 1], ("1,3", None), [1, 0]),
        ({MASK: "1,2,3"}, [0, 2], ("1,3", None), [0, 1]),
        ({MASK: "1,2,3", SELECTOR: "level_zero:1,2"}, [1], ("3", "level_zero:gpu"), [0]),
        ({SELECTOR: "level_zero:1,2"}, "auto", (None, "level_zero:1,2"), [0, 1]),
        ({HIERARCHY: "COMPOSITE", MASK: "0.0,1.1"}, [1], ("1.1", None), [0]),
    ],
)
def test_each_worker_takes_its_own_device(fake_xpu, setenv, variables, devices, in_worker, own):
    def look(rank):
        sent = pb.device().attributes
        masks = os.environ.get(MASK), os.environ.get(SELECTOR)
        return pb.device_type(), masks, sent["platform_name"], sent["visible_devices"]

    setenv(**variables)
    assert pb.spawn(look, devices=devices) == [("XPU", in_worker, "SYCL", [n]) for n in own]


def test_graphics_that_the_bus_puts_first_is_not_taken_for_the_card(fake_xpu, setenv):
    fake_xpu.intel_graphics()
    setenv(**{BUS_ORDER: 1, HIERARCHY: "COMPOSITE"})
    assert pb.spawn(lambda rank: os.environ[MASK]) == ["1,2"] * 2
    assert answer("print(pb.init('xpu', 1).devices()[0].attributes['visible_devices'])") == [1]


def test_a_task_takes_its_own_tile(fake_xpu):
    code = "print(pb.device().attributes['visible_devices'])"
    assert answer(code, env=srun(2, [4])) == [2]
    assert answer(code, env=srun(2, [4]) | {MASK: "2"}) == [0]


def test_a_mask_that_comes_after_the_driver_is_refused(fake_xpu):
    code = """
        pb.init("xpu"), pb.shutdown()
        awake = open(os.environ["PJRT_BRIDGE_SYSROOT"] + "/dev/dri/renderD128")
        os.environ["ZE_AFFINITY_MASK"] = "3"
        try:
            pb.init("xpu")
        except pb.FailedPreconditionError as error:
            print(repr(error.message))
    """
    assert "Device 0 should be GPU 3, but is GPU 1" in answer(code, env={MASK: "1"})


def test_a_preload_that_opens_a_render_node_does_not_reach_workers(host, tmp_path):
    node = host.intel_max_gpus(1).root / "dev/dri/renderD128"
    write(tmp_path / "eager.py", f"import os\nPID, NODE = os.getpid(), open({str(node)!r})")
    code = "print(pb.spawn(lambda rank: __import__('eager').PID == os.getpid(), preload=['eager']))"
    assert answer(code, cwd=tmp_path) == [True, True]


def test_the_doctor_shows_masks_the_driver_and_holders(fake_xpu):
    fake_xpu.holder(77, "/dev/dri/renderD129", "python")
    env = {MASK: "1", "FAKE_PLUGIN_FAULT": "client"}
    facts = doctor("--accelerator", "gpu", status=1, env=env)["xpu"]["facts"]
    assert [facts[name] for name in ("hardware", "variables", "driver", "held by")] == [
        "2 x Intel Data Center GPU Max (2 tiles)",
        "ZE_AFFINITY_MASK='1'",
        "i915",
        "process 77 (python): /dev/dri/renderD129",
    ]


def test_a_bare_plugin_that_is_listed_as_xpu_keeps_that_name(host, setenv, cpu_package):
    host.intel_max_gpus(1)
    setenv(PJRT_NAMES_AND_LIBRARY_PATHS=f"xpu:{cpu_package}/xla_cpu_pjrt.so")
    code = "print((pb.device_type(), pb.spawn(lambda rank: pb.device().platform, devices='xpu:0')))"
    assert answer(code) == ("CPU", ["cpu"])


def test_an_accelerator_that_replaces_it_is_what_gpu_means_and_is_not_left_idle_silently(host):
    host.intel_max_gpus(1)
    code = """
        import pytest
        class Own(pb.Accelerator):
            name = "xpu"
            def probe(self):
                return pb.Availability(device_count=3)
        pb.register_accelerator(Own())
        with pytest.warns(RuntimeWarning, match="only if you name it"):
            print((pb.device_type(), pb.resolve("gpu").devices))
    """
    assert answer(code) == ("CPU", (0, 1, 2))


@pytest.mark.slow
def test_process_group_needs_torch_for_xpu_and_then_asks_for_xccl(host):
    host.intel_max_gpus(2)

    def enter(rank):
        import torch
        import torch.distributed as dist

        from pjrt_bridge.integrations.torch import process_group

        with pytest.raises(pb.FailedPreconditionError, match="xpu devices, but torch"):
            process_group().__enter__()
        selected = []
        torch.version.xpu, torch.xpu.set_device = "20250101", selected.append
        with process_group("gloo") as device:
            pb.barrier()  # gloo fails a rank that is still connecting when its peer leaves.
            assert selected == [device]
        dist.init_process_group = lambda backend, device_id, **_: selected.append(backend)
        with process_group():
            return str(device), selected[-1]

    assert pb.spawn(enter, devices=[3, 1], timeout=150) == [("xpu:1", "xccl"), ("xpu:0", "xccl")]

"""The real oneAPI plugin and SYCL runtime, on a stand-in for Level Zero. Kernels do nothing there."""

import json

import pytest

import pjrt_bridge as pb
from support import stand_in_xpu
from support.running import COMMAND, answer, answer_of, run

PLUGIN = pb.discover()["xpu"].plugin
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(PLUGIN is None, reason="the oneAPI plugin is not installed"),
]
SELECTORS = [
    *("level_zero:1,3", "LEVEL_ZERO:GPU", "level_zero: 3, 1,", "level_zero:9,1;", "*:2", ";"),
    *("opencl:*", "level_zero:cpu", "*:gpu;!*:1", "level_zero:0,1,2;!level_zero:1", "!opencl:*"),
    *("!level_zero:0", "!level_zero:0;level_zero:*", "", " level_zero:1", "level_zero: gpu"),
    *("level_zero", "level_zero:", "xpu:0;level_zero:1", "level_zero:1;opencl:x"),
]


@pytest.fixture(scope="module")
def with_stand_ins(tmp_path_factory):
    return stand_in_xpu.build(PLUGIN, tmp_path_factory.mktemp("xpu"))


def test_the_doctor_says_who_supplies_a_missing_library(host):
    if not (missing := stand_in_xpu.missing_libraries(PLUGIN)):
        pytest.skip("this host has all of oneAPI")
    host.intel_max_gpus(1)
    report = json.loads(run(COMMAND, "doctor", "--accelerator", "gpu", "--json", status=1).stdout)
    found = report["accelerators"]["xpu"]
    (library,) = (library for library in missing if library in found["problem"])
    assert ("libze1" if library.startswith("libze") else "pjrt-bridge[xpu]") in found["hint"]


@pytest.mark.parametrize(
    ("env", "devices", "gpus"),
    [({}, "3,1", [3, 1]), ({"ONEAPI_DEVICE_SELECTOR": "level_zero:0,2,3"}, "1,2", [2, 3])],
)
def test_each_worker_has_its_own_gpu_and_data_survives_the_trip(
    host, with_stand_ins, env, devices, gpus
):
    host.intel_max_gpus(2)
    code = """
        import numpy as np
        def work(rank):
            sent = np.arange(1 << 16) + rank
            return [d.kind for d in pb.devices()], np.array_equal(pb.init().put(sent).numpy(), sent)
        print(pb.spawn(work, devices=sys.argv[1], timeout=150))
    """
    results = answer(code, devices, env=with_stand_ins | env)
    assert results == [([f"Stand-in GPU {gpu}"], True) for gpu in gpus]


def test_one_client_spans_the_workers_and_compiles(host, with_stand_ins):
    host.intel_max_gpus(2)
    code = """
        SINE = '''func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
          %y = stablehlo.sine %x : tensor<8xf32>
          return %y : tensor<8xf32>
        }'''
        def meet(rank):
            client = pb.init(distributed=True)
            return [d.process_index for d in client.global_devices()], bool(client.compile(SINE))
        print(pb.spawn(meet, nprocs=2, timeout=150))
    """
    assert answer(code, env=with_stand_ins) == [([0, 1], True)] * 2


def test_we_read_the_selector_as_the_sycl_runtime_does(host, with_stand_ins, setenv):
    host.intel_max_gpus(2)
    theirs = answer_of("gpu/count_with_sycl.py", PLUGIN, *SELECTORS, env=with_stand_ins)
    ours = {}
    for selector in SELECTORS:
        setenv(ONEAPI_DEVICE_SELECTOR=selector)
        ours[selector] = pb.discover()["xpu"].device_count
    assert ours == theirs
    assert {*theirs.values()} == {0, 1, 2, 3, 4}

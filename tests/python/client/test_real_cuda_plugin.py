"""The real CUDA plugin and compiler, on a stand-in driver. Kernels do nothing there."""

import ast
import importlib.metadata
import json
import re
import sys

import pytest
import tomllib

from support import stand_in_cuda
from support.hosts import gpu_uuid, srun
from support.running import (
    COMMAND,
    PROGRAMS,
    ROOT,
    answer,
    answer_of,
    python,
    require_namespaces,
    run,
    without_network,
)
from support.stand_in_cuda import PIP_CUDA

pytestmark = pytest.mark.slow

SINE = """func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = stablehlo.sine %x : tensor<8xf32>
  return %y : tensor<8xf32>
}"""
PRODUCT = """func.func @main(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %y = stablehlo.dot %x, %x : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}"""
COMPILE_EACH = """
    for program in sys.argv[1:]:
        try:
            print(repr(bool(pb.init("cuda", 1).compile(program))))
        except pb.Error as error:
            print(repr(str(error)))
"""


class StandIn:
    def __init__(self, directory, log):
        self.directory = directory
        self.log = log

    def prefix(self, *without):
        hidden = [f"--without={pattern}" for pattern in without]
        return [sys.executable, "-m", "support.stand_in_cuda", *hidden, self.directory]

    def answer(self, code, *args, **options):
        return answer(code, *args, prefix=self.prefix(), **options)

    def gpus_by_pid(self):
        return stand_in_cuda.gpus_by_pid(self.log)


@pytest.fixture(scope="module")
def stand_in_directory(tmp_path_factory):
    require_namespaces("m")
    directory = tmp_path_factory.mktemp("cuda")
    stand_in_cuda.build(directory)
    return directory


@pytest.fixture
def cuda(stand_in_directory, tmp_path, monkeypatch):
    for name in ("PJRT_DEVICE", "CUDA_VISIBLE_DEVICES", "CUDA_HOME", "XLA_FLAGS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "driver.log"))
    return StandIn(stand_in_directory, tmp_path / "driver.log")


@pytest.mark.parametrize(
    ("mask", "devices", "gpus"),
    [(None, "auto", [0, 1, 2, 3]), (f"{gpu_uuid(3)},{gpu_uuid(0)},{gpu_uuid(1)}", "2,0", [1, 3])],
)
def test_a_worker_touches_only_its_own_gpu_and_data_survives_the_trip(cuda, mask, devices, gpus):
    code = """
        import numpy as np
        def work(rank):
            sent = [np.arange(3 << 18).astype(kind) + rank for kind in ("f4", "i8", "u1")]
            whole = all(np.array_equal(pb.init().put(each).numpy(), each) for each in sent)
            return os.getpid(), (pb.device().platform, len(pb.devices()), whole)
        print(pb.spawn(work, devices=sys.argv[1]))
    """
    results = cuda.answer(code, devices, env={"CUDA_VISIBLE_DEVICES": mask} if mask else {})
    assert [result for _, result in results] == [("cuda", 1, True)] * len(gpus)
    assert cuda.gpus_by_pid() == {pid: {gpu} for (pid, _), gpu in zip(results, gpus, strict=True)}


def test_one_client_spans_four_workers(cuda):
    code = """
        def meet(rank):
            client = pb.init(distributed=True)
            return os.getpid(), pb.device().id, [(d.id, d.process_index) for d in client.global_devices()]
        print(pb.spawn(meet, timeout=150))
    """
    results = cuda.answer(code)
    assert [result[1:] for result in results] == [(n, [(m, m) for m in range(4)]) for n in range(4)]
    assert cuda.gpus_by_pid() == {pid: {gpu} for pid, gpu, _ in results}


def test_the_tests_have_no_cuda_package_that_the_extra_lacks():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert {*project["dependency-groups"]["cuda"]} < {
        *project["project"]["optional-dependencies"]["cuda"]
    }


def test_jax_has_all_that_it_needs_and_each_process_takes_its_own_gpu(cuda):
    command = [*without_network(), *cuda.prefix(), sys.executable, PROGRAMS / "gpu/jax_on_gpus.py"]
    done = run(*command, "3,1")
    results = ast.literal_eval(done.stdout)
    assert [facts for _, facts in results] == [("gpu", 2, True, True)] * 2
    assert cuda.gpus_by_pid() == {results[0][0]: {3}, results[1][0]: {1}}
    assert not re.search("cuda_plugin_extension is not found|not compatible", done.stderr)


def test_the_extra_alone_compiles(cuda):
    assert python(COMPILE_EACH, SINE, PRODUCT, prefix=cuda.prefix()).stdout == "True\nTrue\n"


def test_compiling_for_devices_in_any_order_is_quiet_and_keeps_that_order(cuda):
    code = """
        import numpy as np
        client = pb.init("cuda", [3, 1])
        same = "func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> { return %x : tensor<8xf32> }"
        client.compile(sys.argv[1], client.devices())
        results = client.compile(same, client.devices()).run([[np.full(8, n, "f4")] for n in (3, 1)])
        print([(each.device.attributes["coords"][2], int(each.numpy()[0])) for (each,) in results])
    """
    done = python(code, SINE, prefix=cuda.prefix())
    assert (done.stdout, done.stderr) == ("[(3, 3), (1, 1)]\n", "")


@pytest.mark.parametrize(
    ("without", "sine", "product"),
    [
        (["lib/libcublas*"], "True", "without cuBLAS.*pjrt-bridge.cuda."),
        (["nvvm/libdevice"], "libdevice not found.*brings libdevice", "True"),
        (["bin", "lib/libnvJitLink*"], "brings a PTX compiler", "brings a PTX compiler"),
    ],
)
def test_a_missing_part_of_the_compiler_is_named(cuda, without, sine, product):
    prefix = cuda.prefix(*(PIP_CUDA / part for part in without))
    outcomes = python(COMPILE_EACH, SINE, PRODUCT, prefix=prefix).stdout.splitlines()
    assert re.search(sine, outcomes[0]) and re.search(product, outcomes[1]), outcomes


def test_a_missing_cudnn_is_named_by_a_plugin_that_needs_it(cuda):
    if not importlib.metadata.version("jax-cuda13-pjrt").startswith("0.10."):
        pytest.skip("only release 0.10 is known to need cuDNN")
    prefix = cuda.prefix(cuda.directory / "libcudnn.so.9", PIP_CUDA.parent / "cudnn")
    assert "brings cuDNN" in python(COMPILE_EACH, SINE, prefix=prefix).stdout


def test_a_missing_nvml_is_named(cuda):
    prefix = cuda.prefix(cuda.directory / "libnvidia-ml.so.1")
    assert "needs NVML" in python(COMPILE_EACH, SINE, prefix=prefix).stdout


def test_a_driver_too_old_for_the_plugin_is_told_the_other_extra(cuda):
    printed = python(COMPILE_EACH, SINE, prefix=cuda.prefix(), env={"STAND_IN_RELEASE": "550"})
    assert re.search(r"needs driver 580.*pjrt-bridge\[cuda12\]", printed.stdout)


@pytest.mark.parametrize(
    ("without", "problem"),
    [([], "Device 3 (cuda:0, at 0000:03:00.0) multiplied"), (["nvvm/libdevice"], "libdevice")],
)
def test_the_doctor_names_the_gpu_or_the_missing_part(cuda, without, problem):
    prefix = cuda.prefix(*(PIP_CUDA / part for part in without))
    command = [*prefix, COMMAND, "doctor", "--accelerator", "gpu", "--json"]
    report = json.loads(run(*command, status=1, env={"CUDA_VISIBLE_DEVICES": "3,1"}).stdout)
    assert problem in report["accelerators"]["cuda"]["problem"]
    assert "jaxlib and jax-cuda13-plugin are" in report["accelerators"]["cuda"]["facts"]["JAX"]


@pytest.mark.parametrize("wake", ["client", "another library"])
def test_a_mask_that_comes_after_the_driver_is_refused_if_it_means_other_gpus(cuda, wake):
    masks, env = ["2", "0", "1,0", gpu_uuid(0)], {"CUDA_VISIBLE_DEVICES": "0"}
    assert answer_of("gpu/late_masks.py", wake, *masks, prefix=cuda.prefix(), env=env) == [
        "Device 0 should be GPU 2, but is GPU 0.",
        1,
        "Device 0 should be GPU 1, but is GPU 0.",
        1,
    ]


@pytest.mark.parametrize("awake", [False, True])
def test_a_join_gets_its_gpu_or_says_that_it_is_too_late(cuda, awake):
    code = f"""
        from ctypes import CDLL
        if {awake}:
            CDLL("libcuda.so.1").cuInit(0)
        try:
            print(pb.spawn(lambda rank: len(pb.devices()), devices=[2, 3]))
        except pb.FailedPreconditionError as error:
            print(repr(error.message))
    """
    outcome = cuda.answer(code, env=srun(1, [2]))
    assert "driver is already awake" in outcome if awake else outcome == [1]
    assert [*cuda.gpus_by_pid().values()] == [set() if awake else {3}]


def test_the_gpu_tests_fail_on_the_stand_in_only_where_they_need_arithmetic(cuda):
    """Keeps them in working order between their rare runs on hardware."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "tests/python/client/test_gpu.py",
    ]
    report = run(*cuda.prefix(), *command, "-rA", status=1, cwd=ROOT, timeout=600).stdout
    outcomes = {test: how for how, test in re.findall(r"^(PASSED|FAILED) \S+::(\w+)", report, re.M)}
    assert len(outcomes) >= 8, report
    assert all((how == "FAILED") == ("compute" in test) for test, how in outcomes.items()), report

"""A CUDA build of torch, which this environment has, on the stand-ins for the driver and NCCL."""

import ast
import re
import sys

import pytest

from support import stand_in_cuda
from support.running import COMMAND, PROGRAMS, answer_of, require_namespaces, run

NCCL_GROUP = PROGRAMS / "gpu/nccl_group.py"
NCCL_TIMEOUT = 600


@pytest.fixture(scope="module")
def on_gpus(tmp_path_factory):
    """A command prefix."""
    require_namespaces("m")
    directory = tmp_path_factory.mktemp("cuda")
    stand_in_cuda.build(directory, for_torch=True)
    return [sys.executable, "-m", "support.stand_in_cuda", "--torch", directory]


@pytest.fixture
def log(tmp_path, monkeypatch, on_cpu_unless_the_test_says):
    monkeypatch.delenv("PJRT_DEVICE")
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "driver.log"))
    return tmp_path / "driver.log"


def nccl_endings(log):
    ends = ("nccl-destroy", "nccl-abort")
    return sorted((rank, event) for _, event, rank in stand_in_cuda.events(log) if event in ends)


def test_preloading_it_leaves_the_driver_asleep(on_gpus, log):
    # torch keeps its own CUDA runtime, so that any call that it makes reaches the driver.
    caller, workers = answer_of("xla/cuda_torch.py", prefix=[*on_gpus, "env", "-u", "LD_PRELOAD"])
    assert [facts for _, *facts in workers] == [[True, True, 2]] * 2
    assert {*stand_in_cuda.gpus_by_pid(log)} == {caller, *(pid for pid, *_ in workers)}


@pytest.mark.parametrize(
    ("options", "devices", "gpus"),
    [
        ({"devices": [2, 0]}, ["cuda:0", "cuda:1"], [{2}, {0}]),
        ({"devices_per_process": 2}, [f"cuda:{n}" for n in range(4)], [{0, 1}, {2, 3}]),
        ({"accelerator": "cpu"}, ["cpu"], [None]),
    ],
    ids=["a subset", "threads", "a CPU job"],
)
def test_a_tensor_among_the_arguments_arrives_on_the_replicas_own_device(
    on_gpus, log, options, devices, gpus
):
    results = answer_of("gpu/tensor_arguments.py", options, prefix=on_gpus)
    assert [facts for _, *facts in results] == [[{device}, True] for device in devices]
    used = stand_in_cuda.gpus_by_pid(log)
    assert [used.get(pid) for pid in dict.fromkeys(pid for pid, *_ in results)] == gpus


@pytest.mark.parametrize("ending", ["return", "kill"])
def test_mp_spawn_shares_a_tensor_that_the_caller_can_then_free(on_gpus, log, ending):
    assert answer_of("gpu/shared_tensors.py", ending, prefix=on_gpus) == ([1, 2, 3], 0)


@pytest.mark.parametrize(("backend", "ending"), [("", "exit"), ("CPU:gloo, cuda:NCCL,", "return")])
def test_a_group_that_ends_well_is_destroyed_and_has_nccls_timeout(on_gpus, log, backend, ending):
    done = run(*on_gpus, COMMAND, "run", "--devices", "3,1", NCCL_GROUP, backend, ending)
    seen = sorted(map(ast.literal_eval, re.findall(r"(?m)^\(.*\)$", done.stdout)))
    assert seen == [(rank, f"cuda:{rank}", True, NCCL_TIMEOUT) for rank in range(2)]
    assert nccl_endings(log) == [(0, "nccl-destroy"), (1, "nccl-destroy")]
    assert sorted(map(sorted, stand_in_cuda.gpus_by_pid(log).values())) == [[1], [3]]


@pytest.mark.parametrize("backend", ["nccl", "cpu:gloo,cuda:nccl"])
def test_an_exception_aborts_nccl_and_is_reported_though_that_blocks(on_gpus, log, backend):
    command = [*on_gpus, COMMAND, "run", "-n", 2, "--grace-period", 1, NCCL_GROUP, backend, "raise"]
    done = run(*command, status=1, env={"STAND_IN_NCCL_BLOCKS": "1"}, timeout=120)
    assert "ValueError: the real cause" in done.stderr
    assert nccl_endings(log) == [(1, "nccl-abort")]

"""On a real NVIDIA GPU, by `make test-gpu`. Those that check arithmetic are named "compute"."""

import ast
import importlib.util
import json
import os
import re

import pytest

import pjrt_bridge as pb
from support.running import COMMAND, PROGRAMS, answer, answer_of, needs, run

CUDA = pb.discover()["cuda"]
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(CUDA.device_count == 0, reason="no NVIDIA GPU")]


def test_discovery_agrees_with_the_driver_and_does_not_wake_it():
    code = """
        import ctypes
        count = pb.discover()["cuda"].device_count
        if os.fork() == 0:  # CUDA starts in a child only if the parent has not used it.
            driver, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
            print((driver.cuInit(0), driver.cuDeviceGetCount(ctypes.byref(found)), found.value - count))
        else:
            os.wait()
    """
    assert answer(code) == (0, 0, 0)


def test_the_doctor_computes_on_every_gpu():
    report = json.loads(run(COMMAND, "doctor", "--accelerator", "cuda", "--json").stdout)
    assert report["accelerators"]["cuda"]["status"] == "ok"


def test_workers_get_their_own_gpus_after_the_caller_has_used_cuda():
    code = """
        import numpy as np
        def work(rank):
            sent = np.arange(1 << 20) + rank
            whole = np.array_equal(pb.init().put(sent).numpy(), sent)
            pooled = pb.device().memory_stats().get("pool_bytes", 0)
            return pb.device().platform, len(pb.devices()), whole, pooled < 2**30
        pb.init("cuda")
        print(pb.spawn(work, accelerator="cuda"))
    """
    assert answer(code) == [("cuda", 1, True, True)] * CUDA.device_count


def test_workers_compute():
    code = """
        from pjrt_bridge._doctor.proof import PROGRAM
        import numpy as np
        def work(rank):
            ones = np.ones((8, 8), np.float32)
            return float(pb.init().compile(PROGRAM)(ones, ones)[0].numpy().sum())
        print(pb.spawn(work, accelerator="cuda"))
    """
    assert answer(code) == [576.0] * CUDA.device_count


@pytest.mark.parametrize("wake", ["pb.init('cuda')", "ctypes.CDLL('libcuda.so.1').cuInit(0)"])
def test_a_child_forked_after_cuda_was_used_can_count_and_is_told_of_the_fork(wake):
    code = f"""
        import ctypes
        {wake}
        if os.fork() == 0:
            try:
                pb.init("cuda")
            except pb.Error as error:
                print((pb.world_size(), "fork" in error.message), flush=True)
            os._exit(0)
        os.wait()
    """
    assert answer(code) == (1, True)


def test_the_mask_that_the_driver_took_is_accepted_again():
    code = """
        counts = []
        for _ in range(2):
            counts.append(len(pb.init("cuda").devices()))
            pb.shutdown()
        print(counts)
    """
    assert answer(code) == [CUDA.device_count] * 2


def test_a_preload_that_wakes_the_driver_does_not_reach_workers(tmp_path):
    (tmp_path / "eager.py").write_text("import ctypes\nctypes.CDLL('libcuda.so.1').cuInit(0)\n")
    code = "print(pb.spawn(lambda rank: pb.device().platform, nprocs=1, preload=['eager']))"
    assert answer(code, cwd=tmp_path) == ["cuda"]


def test_one_client_spans_the_workers():
    counts = pb.spawn(lambda rank: len(pb.init(distributed=True).global_devices()), timeout=240)
    assert counts == [CUDA.device_count] * CUDA.device_count


@pytest.fixture(scope="module")
def cuda_torch():
    if not importlib.util.find_spec("torch") or not answer(
        "import torch; print(bool(torch.version.cuda))"
    ):
        pytest.skip("torch has no CUDA")


@pytest.mark.parametrize("count", sorted({1, min(max(CUDA.device_count, 1), 4)}))
def test_torch_computes_over_nccl(cuda_torch, count):
    code = """
        from pjrt_bridge.integrations.torch import process_group
        from support import training
        def work(rank):
            with process_group() as device:
                model = training.DistributedDataParallel(training.network().to(device))
                return training.train(model, rank, pb.world_size(), device)
        count = int(sys.argv[1])
        training.check(pb.spawn(work, nprocs=count, accelerator="cuda"), count)
        print(training.torch.cuda.is_initialized())
    """
    assert answer(code, count) is False


@pytest.mark.parametrize(
    ("backend", "ending"), [("nccl", "exit"), ("nccl", "raise"), ("cpu:gloo,cuda:nccl", "raise")]
)
def test_an_nccl_job_on_one_gpu_ends_as_its_script_does(cuda_torch, backend, ending):
    command = [COMMAND, "run", "-n", 1, PROGRAMS / "gpu/nccl_group.py", backend, ending]
    done = run(*command, status=int(ending == "raise"))
    assert ast.literal_eval(re.search(r"(?m)^\(.*\)$", done.stdout)[0]) == (0, "cuda:0", True, 600)
    assert ("the real cause" in done.stderr) == (ending == "raise")


def test_a_tensor_among_the_arguments_arrives_on_each_workers_gpu(cuda_torch):
    results = answer_of("gpu/tensor_arguments.py", {"accelerator": "cuda"})
    expected = [[{f"cuda:{rank}"}, True] for rank in range(CUDA.device_count)]
    assert [facts for _, *facts in results] == expected


@pytest.mark.parametrize("ending", ["return", "kill"])
def test_mp_spawn_shares_a_tensor_that_the_caller_can_then_free(cuda_torch, ending):
    assert answer_of("gpu/shared_tensors.py", ending) == ([1, 2, 3], 0)


@needs("jax")
@pytest.mark.skipif("STAND_IN_GPUS" in os.environ, reason="another test runs it on the stand-in")
def test_jax_takes_the_gpus():
    results = answer_of("gpu/jax_on_gpus.py", "all")
    count = CUDA.device_count
    assert [facts for _, facts in results] == [("gpu", count, True, True)] * count

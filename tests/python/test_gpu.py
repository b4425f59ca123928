"""On a real NVIDIA GPU. Run them with `pytest -m gpu`."""

import json

import pytest

import pjrt_bridge as pb
from support.running import COMMAND, answer, run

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


def test_doctor_proves_cuda():
    report = json.loads(run(COMMAND, "doctor", "--accelerator", "cuda", "--json").stdout)
    assert report["accelerators"]["cuda"]["status"] == "ok"


def test_workers_compute_on_their_own_gpus_after_the_caller_has_used_cuda():
    code = """
        from pjrt_bridge._doctor.proof import PROGRAM
        import numpy as np
        def work(rank):
            ones = np.ones((8, 8), np.float32)
            total = pb.init().compile(PROGRAM)(ones, ones)[0].numpy().sum()
            pooled = pb.device().memory_stats().get("pool_bytes", 0)
            return pb.device().platform, len(pb.devices()), float(total), pooled < 2**30
        pb.init("cuda")
        print(pb.spawn(work, accelerator="cuda"))
    """
    assert answer(code) == [("cuda", 1, 576.0, True)] * CUDA.device_count


def test_a_child_forked_after_another_library_used_cuda_is_told_so():
    code = """
        import ctypes
        ctypes.CDLL("libcuda.so.1").cuInit(0)
        if os.fork() == 0:
            try:
                pb.init("cuda")
            except pb.Error as error:
                print((pb.world_size(), "fork" in error.message))
        else:
            os.wait()
    """
    assert answer(code) == (1, True)


def test_one_client_spans_the_workers():
    counts = pb.spawn(lambda rank: len(pb.init(distributed=True).global_devices()), timeout=240)
    assert counts == [CUDA.device_count] * CUDA.device_count


def test_torch_trains_over_nccl():
    if not answer("import torch; print(torch.cuda.is_available())"):
        pytest.skip("torch has no CUDA")
    code = """
        from pjrt_bridge.integrations.torch import process_group
        from support import training
        def work(rank):
            with process_group() as device:
                model = training.DistributedDataParallel(training.network().to(device))
                return training.train(model, rank, pb.world_size(), device)
        count = min(pb.discover()["cuda"].device_count, 4)
        training.check(pb.spawn(work, nprocs=count, accelerator="cuda"), count)
        print(training.torch.cuda.is_initialized())
    """
    assert answer(code) is False

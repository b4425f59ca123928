"""Launches on GPUs from a caller that has imported a CUDA build of torch and woken the driver."""

import ctypes
import os
import sys

import torch

import pjrt_bridge as pb

# Only a worker that has held libraries has our finder for them.
TORCH_WAS_PRELOADED = "Arrival" in str(sys.meta_path)


def work(rank):
    woke = ctypes.CDLL("libcuda.so.1").cuInit(0) == 0  # It fails in a child of a process that has.
    return os.getpid(), TORCH_WAS_PRELOADED, woke, torch.cuda.device_count()


if __name__ == "__main__":
    assert torch.version.cuda and ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    print((os.getpid(), pb.spawn(work, accelerator="cuda", devices=[3, 1])))

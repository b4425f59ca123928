"""Shares a CUDA tensor through mp.spawn, and drops it. With `kill`, a reader is killed holding it.

Prints what the readers wrote, and the bytes that the caller's allocator still has in use.
"""

import contextlib
import gc
import os
import signal
import sys

import torch

from pjrt_bridge.integrations import torch_multiprocessing as mp


def work(index, shared, written, parameter):
    assert shared.device == parameter.device and parameter.requires_grad
    shared[index : index + 1].copy_(torch.tensor([index + 1.0]))
    torch.cuda.synchronize()
    written.wait(120)
    if "kill" in sys.argv and index == 1:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    shared = torch.zeros(3).cuda()
    parameter = torch.nn.Parameter(torch.ones(2).cuda())
    with contextlib.suppress(*[mp.ProcessExitedException] * ("kill" in sys.argv)):
        mp.spawn(work, (shared, mp.get_context("spawn").Barrier(3), parameter), nprocs=3)
    values = shared.cpu().tolist()
    del shared, parameter
    gc.collect()
    torch.cuda.ipc_collect()
    print((values, torch.cuda.memory_allocated()))

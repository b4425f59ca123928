"""Passes tensors that are on the caller's last GPU. Takes `spawn`'s options as a literal.

Prints, for each replica, its pid, where the tensors arrived, and whether they arrived whole.
"""

import ast
import os
import sys

import torch

import pjrt_bridge as pb

VALUES = torch.arange(1 << 17, dtype=torch.float32)  # Large enough to travel beside the pickle.


def work(rank, whole, view, small, layer, storage):
    tensors = (whole, view, small, layer.weight, storage)
    checks = [
        torch.equal(whole.cpu(), VALUES),
        small.cpu().tolist() == [1, 2, 3],
        view.data_ptr() == whole.data_ptr() + 8 * whole.element_size(),
        type(layer.weight) is torch.nn.Parameter and layer.weight.requires_grad,
    ]
    return os.getpid(), {str(each.device) for each in tensors}, all(checks), small


if __name__ == "__main__":
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    whole, small = VALUES.to(last), torch.tensor([1, 2, 3]).to(last)
    arguments = (whole, whole[8:], small, torch.nn.Linear(2, 2).to(last), small.untyped_storage())
    results = pb.spawn(work, arguments, timeout=150, **ast.literal_eval(sys.argv[1]))
    assert all(returned.is_cpu and returned.tolist() == [1, 2, 3] for *_, returned in results)
    print([result[:3] for result in results])

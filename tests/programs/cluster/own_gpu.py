"""Prints the host's number for the GPU that this task takes, through `spawn` or directly."""

import os
import sys

import pjrt_bridge as pb


def own_gpu(rank=None):
    (position,) = pb.device().attributes["visible_devices"]
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    return int(mask.split(",")[position]) if mask else position


if __name__ == "__main__":
    print([own_gpu()] if sys.argv[1:] == ["direct"] else pb.spawn(own_gpu))

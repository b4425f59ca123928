"""Wakes the driver as its first argument says, then tries each later argument as a mask."""

import os
import sys
from ctypes import CDLL

import pjrt_bridge as pb


def attempt(mask):
    os.environ["CUDA_VISIBLE_DEVICES"] = mask
    try:
        return len(pb.init("cuda").devices())
    except pb.FailedPreconditionError as error:
        return error.message.split(". ")[-1]
    finally:
        pb.shutdown()


if sys.argv[1] == "client":
    attempt(os.environ["CUDA_VISIBLE_DEVICES"])
else:
    CDLL("libcuda.so.1").cuInit(0)
print([attempt(mask) for mask in sys.argv[2:]])

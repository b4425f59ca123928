"""Asks for a client in a forked child, and with the argument "tried" in its parent first."""

import os
import sys

import pjrt_bridge as pb


def attempt():
    os.environ["CUDA_VISIBLE_DEVICES"] = "GPU-9e8d0"  # Only the described host has it.
    try:
        pb.devices()
    except pb.Error as error:
        return error.code.name, str(error)


if sys.argv[1] == "tried":
    attempt()
if os.fork() == 0:
    print((pb.world_size(), *attempt()))
else:
    os.wait()

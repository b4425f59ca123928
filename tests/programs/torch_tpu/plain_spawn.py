"""Prints whether a process of our `mp.spawn` loaded the device backend for itself."""

import os
import sys

from pjrt_bridge.integrations import torch_multiprocessing


def look(index):
    print(os.getpid() == sys.modules["torch_tpu._loader"].PID)


if __name__ == "__main__":
    torch_multiprocessing.spawn(look)

"""Runs JAX on the GPUs that the argument lists. Prints each process's pid and what it saw."""

import os
import sys

import jax
import numpy as np
from jax._src import hardware_utils

from pjrt_bridge.integrations import jax as pb_jax

if "STAND_IN_GPUS" in os.environ:  # JAX looks for the driver's nodes under the real root.
    hardware_utils.has_visible_nvidia_gpu = lambda: True
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"


def work(index):
    sent = np.arange(1 << 16, dtype=np.int32) + index
    array = jax.device_put(sent)
    whole = np.array_equal(array, sent)
    has_cpu = bool(jax.local_devices(backend="cpu"))  # Callbacks run there.
    return os.getpid(), (array.device.platform, jax.device_count(), whole, has_cpu)


if __name__ == "__main__":
    print(pb_jax.spawn(work, accelerator="cuda", devices=sys.argv[1], timeout=150))

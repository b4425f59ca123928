"""One host's part of two JAX launches. In the first, its argument is its number of processes."""

import sys

import jax

import pjrt_bridge as pb
from pjrt_bridge.integrations import jax as pb_jax


def count(index):
    return jax.device_count(), pb.all_gather(index)


if __name__ == "__main__":
    try:
        pb_jax.spawn(count, nprocs=int(sys.argv[1]))
    except pb.WorkerError as error:
        print(error.__cause__.message)
    print(pb_jax.spawn(count, nprocs=1, devices=2))

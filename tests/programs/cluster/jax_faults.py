"""Prints the error of each way to go wrong under integrations.jax."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import pjrt_bridge as pb
from pjrt_bridge.integrations import jax as pb_jax


def asks_for_our_client(index):
    pb.init()


def one_raises(index):
    if index == 1:
        raise KeyError("mine")
    pb.barrier()


def one_returns_shards(index):
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("all",)), PartitionSpec("all"))
    array = jax.make_array_from_callback((2,), sharding, np.ones(2).__getitem__)
    return array if index == 0 else None


def computes_first(rank):
    jax.devices()
    pb_jax.initialize()


if __name__ == "__main__":
    for launch, work in [
        (pb_jax.spawn, asks_for_our_client),
        (pb_jax.spawn, one_raises),
        (pb_jax.spawn, one_returns_shards),
        (pb.spawn, computes_first),
    ]:
        try:
            launch(work, nprocs=2, grace_period=0.2)
        except pb.WorkerError as error:
            print(error.message.splitlines()[0])

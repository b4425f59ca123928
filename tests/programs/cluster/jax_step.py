"""A sharded training step, over however many devices the job has. Process 0 saves the weights."""

import dataclasses
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import pjrt_bridge as pb
from pjrt_bridge.integrations import jax as pb_jax


@dataclasses.dataclass
class Outcome:
    first: object  # Sharded across the processes.
    second: object
    key: object
    counts: tuple


def train(index):
    mesh = Mesh(np.array(jax.devices()), ("all",))
    random = np.random.default_rng(0)

    def spread(shape, *axes):
        whole = random.normal(size=shape).astype(np.float32)
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.make_array_from_callback(shape, sharding, whole.__getitem__)

    def loss(weights, x, y):
        return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - y) ** 2)

    weights = spread((4, 8), None, "all"), spread((8, 1))
    x, y = spread((16, 4), "all"), spread((16, 1), "all")
    step = jax.jit(
        lambda old, x, y: jax.tree.map(lambda w, g: w - 0.1 * g, old, jax.grad(loss)(old, x, y)),
        out_shardings=tuple(each.sharding for each in weights),
    )
    for _ in range(3):
        weights = step(weights, x, y)
    assert index == jax.process_index()
    counts = jax.local_device_count(), jax.device_count(), pb.all_gather(index)
    return Outcome(*weights, jax.random.key(0), counts)


def save(path, first, second, counts):
    assert type(first) is type(second) is np.ndarray
    np.savez(path, first=first, second=second, counts=repr(counts))


if __name__ == "__main__":
    style, path = sys.argv[1:]
    if style == "spawn":
        outcome = pb_jax.spawn(train, nprocs=2, devices=4)[0]
        assert type(outcome.key) is np.ndarray
        weights = outcome.first, outcome.second
    else:
        if style == "initialize":
            pb_jax.initialize()
            pb_jax.initialize()
        from jax.experimental.multihost_utils import process_allgather

        outcome = train(pb.process_index())
        weights = process_allgather((outcome.first, outcome.second), tiled=True)
    if pb.process_index() == 0:
        save(path, *weights, outcome.counts)
    if style != "alone" and pb.placement().source == "mpi":
        assert "torch" not in sys.modules  # The exchanges went through JAX's service.

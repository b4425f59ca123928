"""Saves programs whose inputs are constants, with JAX's results for the same inputs as arguments.

XLA rewrites each of these operations with a transpose, and may then fold it, and the arithmetic
that follows it, while it compiles.
"""

import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

FUNCTIONS = {
    "take from the last axis": lambda x, y, i: jnp.take(x, i, axis=2),
    "take from the middle axis": lambda x, y, i: jnp.take(x, i, axis=1),
    "index the last axis": lambda x, y, i: x[..., i],
    "index with a matrix": lambda x, y, i: x[:, jnp.stack([i, i[::-1]])],
    "take along an axis": lambda x, y, i: jnp.take_along_axis(x, jnp.argsort(y, 1), 1),
    "slice in a batch": lambda x, y, i: jax.vmap(
        lambda k: lax.dynamic_slice_in_dim(x, k, 2, 2), out_axes=2
    )(i),
    "set columns": lambda x, y, i: x.at[:, :, i].set(y[:, :, :2]),
    "add to rows": lambda x, y, i: x.at[:, i].add(y[:, :2]),
    "gradient of take": lambda x, y, i: jax.grad(lambda x: (x[:, :, i] * y[:, :, :2]).sum())(x),
    "transpose": lambda x, y, i: x.transpose(2, 0, 1),
    "batched product": lambda x, y, i: jnp.einsum("abc,dbc->bda", x, y),
    "outer product": lambda x, y, i: jnp.einsum("abc,abd->bacd", x, y),
    "convolution": lambda x, y, i: lax.conv(x, y[:, :, :2], (1,), "SAME"),
    "cumulative sum": lambda x, y, i: jnp.cumsum(x, 1),
    "sort": lambda x, y, i: jnp.sort(x, 0),
}


def with_arithmetic(function, *inputs):
    value = function(*map(jnp.asarray, inputs))
    return jnp.where(np.arange(value.shape[-1]) % 2 == 0, value, 0) + 1


def case(function, seed):
    random = np.random.default_rng(seed)
    shape = random.permutation([3, 4, 5])
    x, y = random.integers(-9, 10, (2, *shape)).astype(np.float32)  # Whole, so sums are exact.
    inputs = x, y, random.permutation(3)[:2].astype(np.int32)
    program = jax.jit(lambda: with_arithmetic(function, *inputs)).lower().as_text()
    return program, np.asarray(jax.jit(with_arithmetic, static_argnums=0)(function, *inputs))


cases = {name: case(function, seed) for seed, (name, function) in enumerate(FUNCTIONS.items())}
Path(sys.argv[1]).write_bytes(pickle.dumps(cases))

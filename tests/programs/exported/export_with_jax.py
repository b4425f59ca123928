"""Exports seeded functions with JAX, and pickles them with JAX's own results to the given file."""

import pickle
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from jax.experimental.layout import Format, Layout
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P
from jaxlib.mlir.dialects import stablehlo

REPLICAS = 4
jax.config.update("jax_num_cpu_devices", REPLICAS)
MESH = Mesh(np.array(jax.devices()), ("d",))
random = np.random.default_rng(20)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def integers(*shape, below=8):
    return random.integers(0, below, shape, np.int32)


def block(weights, x):
    def norm(v):
        return (v - v.mean(-1, keepdims=True)) * lax.rsqrt(v.var(-1, keepdims=True) + 1e-5)

    q, k, v = (part.reshape(2, 6, 2, 8) for part in jnp.split(norm(x) @ weights[0], 3, -1))
    x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ weights[1]
    return x + jax.nn.gelu(norm(x) @ weights[2]) @ weights[3]


def convolve(x, kernel, **options):
    return lax.conv_general_dilated(x, kernel, (2, 1), ((1, 1), (0, 2)), **options)


def recur(weights, xs):
    return lax.scan(lambda h, x: (jnp.tanh(h @ weights + x), h.sum()), xs[0], xs)


def sample(draw):
    return jax.jit(lambda seed: draw(jax.random.key(seed))), np.uint32(7)


def stored(*major_to_minor):
    return Format(Layout(major_to_minor), SingleDeviceSharding(jax.devices()[0]))


def gram(x):
    return x @ x.T + 4 * jnp.eye(len(x))


WEIGHTS = [floats(*shape) / 4 for shape in ((16, 48), (16, 16), (16, 32), (32, 16))]
IMAGES, KERNEL, SQUARE = floats(2, 4, 9, 9), floats(6, 4, 3, 3), floats(4, 4)
ROWS = NamedSharding(MESH, P("d"))
FUNCTIONS = {
    "transformer": (block, WEIGHTS, floats(2, 6, 16)),
    "transformer_gradient": (jax.grad(lambda *a: block(*a).var()), WEIGHTS, floats(2, 6, 16)),
    "convolution": (convolve, IMAGES, KERNEL),
    "convolution_gradient": (jax.grad(lambda *a: convolve(*a).var(), (0, 1)), IMAGES, KERNEL),
    "grouped_convolution": (lambda *a: convolve(*a, feature_group_count=2), IMAGES, KERNEL[:, :2]),
    "dilated_convolution": (lambda *a: convolve(*a, lhs_dilation=(2, 2)), IMAGES, KERNEL),
    "pooling_gradient": (
        jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID").sum()),
        floats(6, 6),
    ),
    "scan": (recur, SQUARE, floats(7, 4)),
    "scan_gradient": (jax.grad(lambda *a: recur(*a)[1].sum()), SQUARE / 2, floats(7, 4)),
    "associative_scan": (lambda x: lax.associative_scan(jnp.maximum, x), floats(13)),
    "while": (lambda x: lax.while_loop(lambda v: v.sum() < 99, lambda v: v * 2, x * x), floats(3)),
    "switch": (lambda n, x: lax.switch(n, [jnp.sin, jnp.exp, jnp.abs], x), np.int32(1), floats(5)),
    "random_bits": sample(lambda key: jax.random.bits(key, (3, 5))),
    "random_normal": sample(lambda key: jax.random.normal(key, (3, 5))),
    "random_permutation": sample(lambda key: jax.random.permutation(key, 20)),
    "random_categorical": sample(lambda key: jax.random.categorical(key, SQUARE)),
    "sort": (lambda x: (jnp.sort(x), jnp.argsort(x), x.argmax(0)), floats(3, 7)),
    "top_k": (lambda x: lax.top_k(x, 2), floats(3, 7)),
    "gather_scatter": (lambda x, at: x.at[at].add(x[at] * 2), floats(8, 3), integers(5)),
    "integers": (lambda a, b: (a // (b + 1), a << b, a > b), integers(9, below=99), integers(9)),
    "half_precision": (lambda x: (x.astype("bfloat16") * 3, x.astype("float16") + 1), SQUARE),
    "fourier": (lambda x: jnp.fft.rfft2(x), floats(4, 6)),
    "empty": (lambda x: (x + 1, x.sum()), floats(0, 3)),
    "argument_layout": (jax.jit(jnp.cumsum, in_shardings=stored(1, 0)), floats(2, 3)),
    "result_layout": (jax.jit(jnp.negative, out_shardings=stored(1, 0)), floats(2, 3)),
    "both_layouts": (
        jax.jit(jnp.transpose, in_shardings=stored(1, 2, 0), out_shardings=stored(2, 0, 1)),
        floats(2, 3, 4),
    ),
    "sharding_annotations": (jax.jit(gram, in_shardings=ROWS, out_shardings=ROWS), SQUARE),
}
COLLECTIVES = {
    "psum": lambda x: lax.psum(x, "d"),
    "pmax_in_groups": lambda x: lax.pmax(x, "d", axis_index_groups=[[0, 3], [1, 2]]),
    "all_gather": lambda x: lax.all_gather(x, "d", tiled=True),
    "psum_scatter": lambda x: lax.psum_scatter(x, "d", tiled=True),
    "all_to_all": lambda x: lax.all_to_all(x, "d", 0, 1, tiled=True),
    "ppermute": lambda x: lax.ppermute(x, "d", [(0, 1), (1, 3), (3, 0)]),
    "psum_in_a_loop": lambda x: lax.fori_loop(0, 3, lambda _, v: v + lax.psum(v, "d") / 8, x),
}


def forms(text):
    """The text, portable bytecode that the CPU plugin is new enough for, and MLIR's own bytecode."""
    with mlir.make_ir_context():
        return {
            "text": text,
            "portable": stablehlo.serialize_portable_artifact_str(text, "1.13.0"),
            "mlir": mlir.module_to_bytecode(ir.Module.parse(text)),
        }


def alone(function, *arguments, **options):
    jitted = function if isinstance(function, jax.stages.Wrapped) else jax.jit(function)
    exported = export.export(jitted, **options)(*arguments)
    leaves = jax.tree.leaves(arguments)
    return {
        "forms": {"text": exported.mlir_module(), "bytecode": exported.mlir_module_serialized},
        "arguments": [[leaves[index] for index in exported.module_kept_var_idx]],
        "results": [[*map(np.asarray, jax.tree.leaves(jitted(*arguments)))]],
    }


def on_shards(function):
    return jax.jit(
        jax.shard_map(function, mesh=MESH, in_specs=P("d"), out_specs=P("d"), check_vma=False)
    )


def replicated(function):
    """JAX exports only the sharded whole, so its body is lifted out: the code of one replica."""
    whole = floats(REPLICAS * 4, 4)
    lines = on_shards(function).lower(whole).as_text().splitlines()
    first = next(n for n, line in enumerate(lines) if "sdy.manual_computation" in line)
    last = next(n for n, line in enumerate(lines) if "sdy.return" in line)
    parameters, result = lines[first].rpartition("} ")[2][:-2], lines[last].partition(" : ")[2]
    body = [*lines[first + 1 : last], lines[last].replace("sdy.return", "return")]
    text = "\n".join(["module {", f"func.func @main{parameters} -> {result} {{", *body])
    text = "\n".join([text, *lines[last + 3 :]])
    if "use_global_device_ids" not in text:  # Then a channel would mean "across partitions".
        text = re.sub(r"channel_handle = #stablehlo.channel_handle<.*?>, ", "", text)
    return {
        "forms": forms(text),
        "arguments": [[shard] for shard in np.split(whole, REPLICAS)],
        "results": [
            [shard] for shard in np.split(np.asarray(on_shards(function)(whole)), REPLICAS)
        ],
    }


def impossible():
    double = jax.jit(lambda x: x * 2)
    any_rows = jax.ShapeDtypeStruct(export.symbolic_shape("n, 4"), np.float32)
    return {
        "lapack": alone(jnp.linalg.inv, SQUARE)["forms"],
        "shard_map": alone(on_shards(double), SQUARE)["forms"],
        "shard_map_with_psum": alone(on_shards(COLLECTIVES["psum"]), SQUARE)["forms"],
        "symbolic_shape": {"text": export.export(double)(any_rows).mlir_module()},
        "callback": {"text": jax.jit(lambda x: jax.debug.print("{}", x)).lower(1.0).as_text()},
        "serialized": {"whole": export.export(double)(SQUARE).serialize()},
        "hlo": {"text": double.lower(SQUARE).as_text("hlo")},
    }


if __name__ == "__main__":
    runnable = {name: alone(*case) for name, case in FUNCTIONS.items()}
    runnable |= {name: replicated(function) for name, function in COLLECTIVES.items()}
    runnable["cholesky"] = alone(lambda x: jnp.linalg.cholesky(gram(x)), SQUARE, platforms=["tpu"])
    with open(sys.argv[1], "wb") as file:
        pickle.dump((runnable, impossible()), file)

"""What a server pays: compiling in a second process, updating a cache, and reading a result."""

import functools
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import pjrt_bridge as pb
from measuring import Row, medians, offline_seconds

LAYERS, WIDTH, TOKENS = 24, 64, 16
TABLE, ROW = np.zeros((16384, 1024), np.float32), np.ones((1, 1024), np.float32)
PLACE = np.array(7, np.int32)


def _jax() -> Any:
    import jax

    jax.config.update("jax_platforms", "cpu")
    return jax


def _dense(weights: Any, x: Any) -> Any:
    return _jax().numpy.tanh(x @ weights[0] + weights[1][0])


def _transformer(weights: Any, x: Any) -> Any:
    (query, key, value, up, down), nn = weights, _jax().nn
    normal = nn.standardize(x)
    x += nn.softmax(normal @ query @ (normal @ key).T) @ (normal @ value)
    return x + nn.gelu(nn.standardize(x) @ up) @ down


def _convolution(weights: Any, x: Any) -> Any:
    return _jax().nn.relu(_jax().lax.conv(x, weights[0], (1, 1), "SAME"))


# Each kind of layer, with the shapes of its weights and of its input.
MODELS: dict[str, tuple[Callable[[Any, Any], Any], list[tuple[int, ...]], tuple[int, ...]]] = {
    "convolution": (_convolution, [(32, 32, 3, 3)], (8, 32, 16, 16)),
    "dense": (_dense, [(WIDTH, WIDTH)] * 2, (TOKENS, WIDTH)),
    "transformer": (_transformer, [(WIDTH, WIDTH)] * 5, (TOKENS, WIDTH)),
}


def _lowered_gradient(model: str) -> Any:
    jax, (layer, shapes, input_shape) = _jax(), MODELS[model]

    def loss(layers: Any, x: Any) -> Any:
        for weights in layers:
            x = layer(weights, x)
        return (x**2).mean()

    layers = [[np.zeros(shape, np.float32) for shape in shapes]] * LAYERS
    return jax.jit(jax.grad(loss)).lower(layers, np.zeros(input_shape, np.float32))


def _jitted_update() -> Any:
    jax = _jax()

    def update(table: Any, row: Any, place: Any) -> Any:
        return [jax.lax.dynamic_update_slice(table, row, (place, 0))]

    return jax.jit(update, donate_argnums=0)


def _seconds(work: Callable[[], object], number: int = 1) -> float:
    return timeit.timeit(work, number=number) / number


def _pypjrt_client() -> Any:
    return __import__("pypjrt").Client.create(pb.discover()["cpu"].plugin)


def export(directory: Path) -> float:
    for model in MODELS:
        (directory / f"{model}.mlir").write_text(_lowered_gradient(model).as_text())
    (directory / "update.mlir").write_text(_jitted_update().lower(TABLE, ROW, PLACE).as_text())
    return 0


def compile_gradient(directory: Path, model: str, library: str) -> float:
    """Only the call that compiles, without imports, making the client, or JAX's tracing."""
    text, cache = (directory / f"{model}.mlir").read_text(), f"{directory}/{model}-{library}"
    if library == "jax":
        _jax().config.update("jax_compilation_cache_dir", cache)
        _jax().config.update("jax_persistent_cache_min_compile_time_secs", 0)
        return _seconds(_lowered_gradient(model).compile)
    if library == "pypjrt":
        client, kept = _pypjrt_client(), __import__("pypjrt.cache").cache.CompileCache(cache)
        return _seconds(lambda: client.compile(text, cache=kept))
    client = pb.init("cpu", cache_dir=None if library == "uncached" else cache)
    return _seconds(lambda: client.compile(text))


def update_row(directory: Path, library: str) -> float:
    """One step of many, with the wait for the last."""
    text, arrays = (directory / "update.mlir").read_text(), (TABLE, ROW, PLACE)
    if library == "jax":
        step, buffers = _jitted_update(), [_jax().numpy.array(array) for array in arrays]
    elif library == "pypjrt":
        client, types = _pypjrt_client(), __import__("pypjrt.typing").typing
        with client.device() as device:
            buffers = [
                client.typed_buffer(kind, array, array.shape, device)
                for kind, array in zip((types.F32, types.F32, types.S32), arrays, strict=True)
            ]
        step = client.compile(text)
    else:
        client = pb.init("cpu")
        step, buffers = client.compile(text, donate=True), [client.put(array) for array in arrays]
    table, row, place = buffers
    for steps in (100, 5000):  # The first warms up.
        started = time.perf_counter()
        for _ in range(steps):
            (table,) = step(table, row, place)
        if library != "pypjrt":  # Its calls wait.
            table.block_until_ready()
    return (time.perf_counter() - started) / steps


def view_table(_: Path, library: str) -> float:
    put = _jax().numpy.array if library == "jax" else pb.init("cpu").put
    table = put(TABLE).block_until_ready()
    return _seconds(lambda: np.from_dlpack(table, copy=False), 5000)


def _medians(
    rounds: int, libraries: list[str], work: Callable[..., float], *args: str
) -> list[float]:
    """What `work` returns for each library, in a new process each time."""
    run = functools.partial(offline_seconds, __file__, work.__name__, *args)
    return [*medians(rounds, **{name: functools.partial(run, name) for name in libraries}).values()]


def measure(rounds: int) -> list[Row]:
    rows, libraries = [], ["ours", "jax", "pypjrt"]
    with tempfile.TemporaryDirectory() as directory:
        offline_seconds(__file__, export.__name__, directory)
        for model in MODELS:
            (first,) = _medians(rounds, ["uncached"], compile_gradient, directory, model)
            _medians(1, libraries, compile_gradient, directory, model)  # It fills the caches.
            ours, jax, pypjrt = _medians(rounds, libraries, compile_gradient, directory, model)
            work = f"Second process: compile the gradient of {LAYERS} {model} layers"
            rows += [
                Row(work, "ms", ours * 1e3, "with no cache", first * 1e3, 10),
                Row(work, "ms", ours * 1e3, "jax's cache", jax * 1e3),
                Row(work, "ms", ours * 1e3, "pypjrt's cache", pypjrt * 1e3),
            ]
        ours, jax, pypjrt = _medians(rounds, libraries, update_row, directory)
        work = "Update one row of a donated 64 MB array"
        rows += [
            Row(work, "µs", ours * 1e6, "`jax.jit`", jax * 1e6, 0.5),
            Row(work, "µs", ours * 1e6, "pypjrt", pypjrt * 1e6),
        ]
        ours, jax = _medians(rounds, ["ours", "jax"], view_table, directory)
    return [*rows, Row("View a 64 MB buffer", "µs", ours * 1e6, "jax", jax * 1e6)]


if __name__ == "__main__":
    print(globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:]))

"""Exports a JAX function to a file, which a worker then runs on a PJRT client alone."""

import tempfile
from pathlib import Path

import numpy as np

import pjrt_bridge as pb


def export_to(file: Path) -> None:
    import jax  # Here, so that workers do not import it with this script.

    layer = jax.jit(lambda weights, x: jax.nn.relu(x @ weights))
    weights, x = (jax.ShapeDtypeStruct(shape, np.float32) for shape in [(2, 2), (2,)])
    file.write_text(jax.export.export(layer, platforms=["cpu"])(weights, x).mlir_module())


def predict(rank: int, file: Path) -> list[float]:
    layer = pb.init().compile(file.read_text())
    (result,) = layer(np.array([[1, -1], [2, 0]], np.float32), np.array([rank, 1], np.float32))
    return [float(value) for value in np.asarray(result)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "layer.mlir")
        export_to(file)
        print(pb.spawn(predict, [file], 2, accelerator="cpu"))

"""One JAX model over two processes of two CPU devices. It also runs under `mpirun -n 2`."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pjrt_bridge.integrations import jax as pb_jax


def loss(slope: Any, x: Any) -> Any:
    return ((slope * x - 3 * x) ** 2).mean()


def train(process_index: int) -> tuple[Any, int, int]:
    by_rows = NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec("rows"))
    own_rows = np.linspace(-1, 1, 64, dtype=np.float32)[process_index :: jax.process_count()]
    x = jax.make_array_from_process_local_data(by_rows, own_rows)
    step = jax.jit(lambda slope, x: slope - 0.5 * jax.grad(loss)(slope, x))
    slope = 0.0
    for _ in range(30):
        slope = step(slope, x)
    return slope, jax.device_count(), jax.process_count()


if __name__ == "__main__":
    slope, devices, processes = pb_jax.spawn(train, nprocs=2, accelerator="cpu", devices=4)[0]
    print(f"slope {slope:.2f} on {devices} devices in {processes} processes")

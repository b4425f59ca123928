"""The computation that proves an accelerator. It runs in a process of its own, which a plugin may
crash or hang, and writes a line of JSON to standard output at each step.
"""

import json
import os
import sys
import warnings

import numpy as np

import pjrt_bridge as pb
from pjrt_bridge._launcher.system import processes

# A product and a sine, because GPUs need a different library for each.
PROGRAM = """
func.func @main(%a: tensor<8x8xf32>, %b: tensor<8x8xf32>) -> (tensor<8x8xf32>, tensor<8x8xf32>) {
  %product = stablehlo.dot %a, %b : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %sum = stablehlo.add %product, %a : tensor<8x8xf32>
  %sine = stablehlo.sine %a : tensor<8x8xf32>
  return %sum, %sine : tensor<8x8xf32>, tensor<8x8xf32>
}
"""


def _labels(accelerator: str, devices: list[pb.Device]) -> list[str]:
    """A client numbers its own devices from 0, which says nothing about which card is meant."""
    labels = pb.native._profile(accelerator).device_labels
    os.environ["PJRT_DEVICE"] = accelerator
    own = labels[pb.native._own_device()[1] :] if labels else []
    return own[: len(devices)] if len(own) >= len(devices) else [str(d.id) for d in devices]


def _check(client: pb.Client, device: pb.Device, label: str) -> None:
    # Small whole numbers, so that the product is exact even in bfloat16.
    a = np.arange(64, dtype=np.float32).reshape(8, 8) % 5
    b = a.T % 3
    total, sine = (result.numpy() for result in client.compile(PROGRAM, [device])(a, b))
    if not np.array_equal(total, a @ b + a):
        mistake = "multiplied two matrices"
    elif not np.allclose(sine, np.sin(a), atol=0.01):
        mistake = "computed a sine"
    else:
        return
    raise pb.Error(
        f"Device {label} {mistake} wrongly.",
        "Do not train on it. Reinstall the plugin, then have the hardware checked.",
    )


def main() -> None:
    """Its last two arguments are the accelerator and the doctor's pid."""
    doctor_pid, accelerator = int(sys.path.pop()), sys.path.pop()
    processes.die_with_parent(doctor_pid)
    steps = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the plugin prints must not mix with the steps.

    def say(**fields: str) -> None:
        print(json.dumps(fields), file=steps, flush=True)

    warnings.showwarning = lambda message, *args, **kwargs: say(warning=str(message))
    try:
        say(step="loading the plugin and making a client")
        client = pb.init(accelerator)
        say(runtime=f"PJRT API {client.api_version}, {' '.join(client.platform_version.split())}")
        devices = client.devices()
        for device, label in zip(devices, _labels(accelerator, devices), strict=True):
            say(step=f"computing on device {label}")
            _check(client, device, label)
        say(computation=f"right on each device of the client ({len(devices)})")
    except pb.Error as error:
        say(problem=f"{error.code.name}: {error.message}", hint=error.hint)
    os._exit(0)

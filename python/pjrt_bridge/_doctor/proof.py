"""The computation that proves an accelerator. It runs in a process of its own, which a plugin may
crash or hang, and writes a line of JSON to standard output at each step.
"""

import json
import os
import sys
import warnings

import numpy as np

import pjrt_bridge as pb
from pjrt_bridge._launcher import processes

PROGRAM = """
func.func @main(%a: tensor<8x8xf32>, %b: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %product = stablehlo.dot %a, %b : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %sum = stablehlo.add %product, %a : tensor<8x8xf32>
  return %sum : tensor<8x8xf32>
}
"""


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
        # Small whole numbers, so that the answer is exact even in bfloat16.
        a = np.arange(64, dtype=np.float32).reshape(8, 8) % 5
        b = a.T % 3
        for device in client.devices():
            say(step=f"computing on device {device.id}")
            (result,) = client.compile(PROGRAM, [device])(a, b)
            if not np.array_equal(result.numpy(), a @ b + a):
                raise pb.Error(
                    f"Device {device.id} multiplied two matrices wrongly.",
                    "Do not train on it. Reinstall the plugin, then have the hardware checked.",
                )
        say(computation=f"right on each device of the client ({len(client.devices())})")
    except pb.Error as error:
        say(problem=f"{error.code.name}: {error.message}", hint=error.hint)
    os._exit(0)

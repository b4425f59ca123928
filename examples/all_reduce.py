"""Two kinds of sum, with no framework: across one worker's devices, and across the workers.

On CPU each worker has a client of its own, so a compiled collective spans only that worker's
devices. Values cross between workers through pb.all_gather.
"""

import numpy as np

import pjrt_bridge as pb

PROGRAM = """
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %sum = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
  }) {replica_groups = dense<> : tensor<0x0xi64>} : (tensor<f32>) -> tensor<f32>
  return %sum : tensor<f32>
}
"""


def sums(rank: int) -> str:
    client = pb.init("cpu", devices=4)
    executable = client.compile(PROGRAM, client.devices())
    results = executable.run([[np.float32(rank + index)] for index in range(4)])
    across_devices = float(results[0][0].numpy())  # Each of the four devices has this sum.
    across_workers = sum(pb.all_gather(across_devices))
    return f"worker {rank}: {across_devices} across its devices, {across_workers} across workers"


if __name__ == "__main__":
    print(*pb.spawn(sums, nprocs=2, accelerator="cpu"), sep="\n")

"""Sums across devices with a compiled collective, in each of two workers. Needs no framework."""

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


def total(rank: int) -> float:
    client = pb.init("cpu", devices=4)
    executable = client.compile(PROGRAM, client.devices())
    results = executable.run([[np.float32(rank + index)] for index in range(4)])
    return float(results[0][0].numpy())


if __name__ == "__main__":
    print(pb.spawn(total, nprocs=2, accelerator="cpu"))

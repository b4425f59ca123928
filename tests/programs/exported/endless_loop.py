"""Squares a matrix of the given size for ever, until Ctrl-C ends the wait."""

import sys

import numpy as np

import pjrt_bridge as pb

PROGRAM = """func.func @main(%x: MATRIX, %more: tensor<i1>) -> MATRIX {
  %y = stablehlo.while(%a = %x) : MATRIX cond {
    stablehlo.return %more : tensor<i1>
  } do {
    %square = stablehlo.dot %a, %a : (MATRIX, MATRIX) -> MATRIX
    stablehlo.return %square : MATRIX
  }
  return %y : MATRIX
}"""

size = int(sys.argv[1])
loop = pb.init("cpu").compile(PROGRAM.replace("MATRIX", f"tensor<{size}x{size}xf32>"))
identity = np.eye(size, dtype=np.float32)
print(loop(identity, False)[0].numpy().trace(), flush=True)
loop(identity, True)[0].numpy()

"""One thread donates a buffer again and again, while another passes it to a program."""

import contextlib
import threading

import numpy as np

import pjrt_bridge as pb

KIND = "tensor<262144xf32>"
ADD = f"""func.func @main(%a: {KIND} {{tf.aliasing_output = 0 : i32}}, %b: {KIND}) -> {KIND} {{
  %sum = stablehlo.add %a, %b : {KIND}
  return %sum : {KIND}
}}"""

client = pb.init("cpu")
keep, donate = client.compile(ADD), client.compile(ADD, donate=True)
ones, state = (client.put(np.ones(262144, np.float32)) for _ in range(2))
steps = 0


def read():
    while steps < 10_000:
        with contextlib.suppress(pb.FailedPreconditionError):
            keep(state.block_until_ready(), ones)[0].numpy()


reader = threading.Thread(target=read)
reader.start()
while steps < 10_000:
    with contextlib.suppress(pb.FailedPreconditionError):
        (state,) = donate(state, ones)
        steps += 1
reader.join()
assert state.numpy()[0] == 10_001
print(repr("finished"))

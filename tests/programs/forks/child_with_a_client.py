"""Forks from Python or from C, and uses every object of the client in the child."""

import ctypes
import os
import signal
import sys

import pjrt_bridge as pb

if __name__ == "__main__":
    client = pb.init("cpu", 2)
    program = "func.func @main(%x: tensor<f64>) -> tensor<f64> { return %x : tensor<f64> }"
    executable, buffer, device = client.compile(program), client.put(1.0), pb.device()
    pb.set_replication_devices(pb.devices())
    parent, child = os.getpid(), {"python": os, "c": ctypes.PyDLL(None)}[sys.argv[1]].fork()
    if child == 0:
        signal.alarm(60)
        for use in (
            pb.init,
            pb.devices,
            pb.device,
            client.devices,
            buffer.numpy,
            device.memory_stats,
            lambda: executable(buffer),
            lambda: client.put(1),
            lambda: client.compile(program),
        ):
            try:
                use()
                sys.exit(f"{use} was allowed")
            except pb.FailedPreconditionError as error:
                assert all(
                    str(word) in str(error) for word in ("fork", "spawn", parent, os.getpid())
                )
        assert (pb.world_size(), pb.device_type(), pb.is_initialized()) == (2, "CPU", False)
        assert pb.spawn(lambda rank: pb.device().platform) == ["cpu"]
        pb.shutdown()
        sys.exit(0)
    print(os.waitpid(child, 0)[1], executable(buffer)[0].numpy())

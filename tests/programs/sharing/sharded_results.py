"""Prints what becomes of each kind of distributed tensor that only rank 0 returns."""

import torch
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

import pjrt_bridge as pb
from pjrt_bridge._launcher.wire import pickling
from pjrt_bridge.integrations.torch import process_group


def outcome(tensor):
    try:
        back = pickling.unpack_parcel(pickling.pack_result({"weight": tensor}))["weight"]
    except pb.InvalidArgumentError as error:
        return "refused" if "['weight']" in error.message and "DTensor" in error.hint else error
    return back.tolist() if type(back) is torch.Tensor else type(back)


def work(rank):
    with process_group():
        mesh, ones = init_device_mesh("cpu", (2,)), torch.ones(2)
        spread = [DTensor.from_local(ones, mesh, [how]) for how in (Shard(0), Partial())]
        tensors = [
            *spread,
            DTensor.from_local(ones, DeviceMesh("cpu", [1]), [Replicate()]),
            sharded_tensor.ones(ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"]), 2),
            DTensor.from_local(ones, DeviceMesh("cpu", [0]), [Shard(0)]),
            sharded_tensor.ones(ChunkShardingSpec(0, ["rank:0/cpu"]), 2),
            spread[1].redistribute(placements=[Replicate()], async_op=True),
            spread[0].full_tensor(),
        ]
        outcomes = [] if rank else [*map(outcome, tensors)]
        torch.distributed.barrier()
        return outcomes


if __name__ == "__main__":
    print(pb.spawn(work, nprocs=2, accelerator="cpu", timeout=150)[0])

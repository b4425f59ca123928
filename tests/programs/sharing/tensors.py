"""Tensors that are shared stay shared, and large ones exist once. Usage: STRATEGY"""

import sys

import psutil
import torch
import torch.multiprocessing as mp

import pjrt_bridge as pb

MEGABYTES = 64
mp.set_sharing_strategy(sys.argv[1])


def hogwild(rank, model, many, private, queue, done):
    with torch.no_grad():
        for tensor in (model.bias, many[-1], private):
            tensor[rank] += 1
    if rank == 0:
        queue.put(torch.full((3,), 7))
        done.wait(60)
        return None
    received = queue.get(timeout=60)
    done.set()
    return received.tolist()


def private_megabytes(tensor):
    """Of the pages that hold it, which no other process can share."""
    start, found = tensor.data_ptr(), 0
    for region in psutil.Process().memory_maps(grouped=False):
        first, last = (int(end, 16) for end in region.addr.split("-"))
        if first < start + tensor.nbytes - 8192 and last > start + 8192:
            found += region.anonymous
    return found >> 20


def read_then_change(rank, tensor, view):
    total, copied = int(tensor.sum()), private_megabytes(tensor)
    view[0] = rank + 5
    sees_view = int(tensor[10]) == rank + 5
    tensor.resize_(len(tensor) + 1)
    return total, copied, sees_view, tensor


if __name__ == "__main__":
    context = mp.get_context("spawn")
    model, private = torch.nn.Linear(2, 2).share_memory(), torch.zeros(2)
    torch.nn.init.zeros_(model.bias)
    many = [torch.zeros(2).share_memory_() for _ in range(300)]  # More than one packet's worth.
    for _ in range(2):
        results = pb.spawn(hogwild, (model, many, private, context.Queue(), context.Event()), 2)
    assert results == [None, [7, 7, 7]], results
    assert model.bias.tolist() == many[-1].tolist() == [2, 2]
    assert private.tolist() == [0, 0]
    assert not private.is_shared()

    large = torch.ones(MEGABYTES << 17, dtype=torch.int64)
    for rank, (total, copied, sees_view, back) in enumerate(
        pb.spawn(read_then_change, (large, large[10:]), 2)
    ):
        assert (total, copied, sees_view) == (len(large), 0, True), (total, copied)
        assert (int(back[10]), int(back[:-1].sum())) == (rank + 5, len(large) + rank + 4)
        assert private_megabytes(back) == 0
    assert int(large.sum()) == len(large)

    square = torch.rand(600, 600)
    kinds = [
        square.t(),
        square.bfloat16(),
        square.to(torch.float8_e4m3fn),
        (square * 9).to(torch.uint16),
    ]
    kinds += [
        kinds[2].clone().share_memory_(),
        torch.from_file(__file__, False, 8, dtype=torch.uint8),
    ]
    for sent, back in zip(kinds, pb.spawn(lambda rank: kinds)[0], strict=True):
        assert (back.dtype, back.stride()) == (sent.dtype, sent.stride())
        assert torch.equal(back.float(), sent.float())
    print("ok")

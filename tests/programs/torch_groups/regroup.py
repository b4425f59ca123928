"""Two workers make a group and destroy it, then make another with a third. Usage: PORT PORT"""

import socket
import sys

import torch
import torch.distributed as dist

import pjrt_bridge as pb


def sum_in_group(rank, size, port):
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=size)
    total = torch.ones(1)
    dist.all_reduce(total)
    dist.destroy_process_group()
    return int(total)


def work(rank, first, second):
    if rank < 2:
        sum_in_group(rank, 2, first)
    if rank == 0:
        socket.create_server(("127.0.0.1", first)).close()  # The port is free again.
    return sum_in_group(rank, 3, second)


if __name__ == "__main__":
    print(pb.spawn(work, [*map(int, sys.argv[1:])], 3, timeout=120))

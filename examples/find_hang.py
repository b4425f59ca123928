"""A job whose rank 2 never gets its batch."""

import time

import torch
import torch.distributed as dist


class Pictures(torch.utils.data.Dataset[int]):
    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: int) -> int:
        time.sleep(3600 if index == 2 else 0)  # As on a file system that has gone away.
        return index


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for batch in torch.utils.data.DataLoader(Pictures(), sampler=[dist.get_rank()], num_workers=1):
        dist.all_reduce(batch)

"""A job whose DataLoader shares by files fails. Prints those that are then in /dev/shm."""

import os
from pathlib import Path

import torch

import pjrt_bridge as pb

torch.multiprocessing.set_sharing_strategy("file_system")


class Pids(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return os.getpid()


def files_of(pid):
    return [*Path("/dev/shm").glob(f"torch_{pid}_*")]


def work(rank):
    batches = [*torch.utils.data.DataLoader(Pids(), num_workers=1, multiprocessing_context="fork")]
    assert files_of(int(batches[0]))
    Path("pid").write_text(str(int(batches[0])))
    os.kill(os.getpid(), 9)


if __name__ == "__main__":
    try:
        pb.spawn(work)
    except pb.WorkerError as error:
        print(error.signal, files_of(Path("pid").read_text()))

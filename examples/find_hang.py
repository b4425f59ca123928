"""A job in which one rank never arrives, and how to see which."""

import multiprocessing
import time
from multiprocessing.synchronize import Barrier

import pjrt_bridge as pb


def load_batch(rank: int) -> None:
    time.sleep(3600 if rank == 2 else 0)


def train(rank: int, barrier: Barrier) -> None:
    load_batch(rank)
    barrier.wait()


if __name__ == "__main__":
    barrier = multiprocessing.get_context("spawn").Barrier(4)
    launch = pb.start(train, [barrier], 4, accelerator="cpu")
    launch.pids()  # Waits until the workers have started.
    if not launch.wait(timeout=3):
        print(launch.stacks())
        launch.stop()

"""One launch for each learning rate, all at once and each on a device of its own."""

import contextlib

import pjrt_bridge as pb


def train(rank: int, rate: float) -> float:
    weight = 0.0
    for _ in range(20):
        weight -= rate * 2 * (weight - 3)
    return (weight - 3) ** 2


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:  # An error or Ctrl-C stops every launch.
        launches = {
            rate: stack.enter_context(pb.start(train, [rate], accelerator="cpu", devices=[index]))
            for index, rate in enumerate([0.01, 0.3, 1.0])
        }
        losses = {rate: launch.results()[0] for rate, launch in launches.items()}
    print("best rate:", min(losses, key=losses.__getitem__))

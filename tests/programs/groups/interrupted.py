"""Small calls under a timer whose handler raises KeyboardInterrupt at seeded moments."""

import contextlib
import random
import signal

import pjrt_bridge as pb


def echo(rank, value):
    return pb.all_gather(value) if value % 2 else [value] * 2


def interrupt(number, frame):
    global left
    if left and "pjrt_bridge" in frame.f_code.co_filename:
        left -= 1
        raise KeyboardInterrupt


if __name__ == "__main__":
    chance = random.Random(0)
    signal.signal(signal.SIGALRM, interrupt)
    with pb.Group(2) as group:
        for number in range(200):
            left = 1 + number % 2  # A second one lands in the handling of the first.
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(
                    signal.ITIMER_REAL, chance.uniform(1e-5, 1e-3), 3e-5 * chance.uniform(1, 3)
                )
                for value in range(number, 10**9):
                    assert group.run(echo, (value,), timeout=60) == [[value] * 2] * 2
            left = 0
            signal.setitimer(signal.ITIMER_REAL, 0)
    print(repr("consistent"))

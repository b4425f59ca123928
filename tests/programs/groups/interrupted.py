"""Small calls under a timer whose handler raises KeyboardInterrupt at seeded moments."""

import contextlib
import random
import signal

import pjrt_bridge as pb


def echo(rank, value):
    return pb.all_gather(value) if value % 2 else [value] * 2


if __name__ == "__main__":
    chance = random.Random(0)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pb.Group(2) as group:
        for number in range(200):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 1e-3))
                for value in range(number, 10**9):
                    assert group.run(echo, (value,), timeout=60) == [[value] * 2] * 2
    print(repr("consistent"))

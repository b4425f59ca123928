"""RATE is set at the top and under the guard. SIZE is too, but only a lambda reads it."""

import pjrt_bridge as pb

RATE, SIZE = 0.1, 1


def train(rank):
    return RATE


if __name__ == "__main__":
    RATE, SIZE = 0.5, 2
    print(pb.spawn(train), pb.spawn(lambda rank: (RATE, SIZE, train(rank))))

"""Each variable is set at the top and under the guard, but only a lambda reads SIZE."""

import pjrt_bridge as pb

RATE, SIZE, CONFIG = 0.1, 1, {"steps": 1}


def train(rank):
    return RATE * CONFIG["steps"]


if __name__ == "__main__":
    RATE, SIZE, CONFIG["steps"] = 0.5, 2, 3
    print(pb.spawn(train), pb.spawn(lambda rank: (RATE, SIZE * CONFIG["steps"], train(rank))))

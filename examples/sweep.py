"""Twenty learning rates on four devices, with a progress bar."""

from concurrent.futures import as_completed

from tqdm import tqdm

import pjrt_bridge as pb


def train(rate: float) -> float:
    weight = 0.0
    for _ in range(3):
        weight -= rate * 2 * (weight - 3)
    return (weight - 3) ** 2


if __name__ == "__main__":
    with pb.DevicePool("cpu", devices=4) as pool:
        rates = {pool.submit(train, step / 20): step / 20 for step in range(20)}
        finished = tqdm(as_completed(rates), total=len(rates))
        losses = {rates[future]: future.result() for future in finished}
    print("best rate:", min(losses, key=losses.__getitem__))

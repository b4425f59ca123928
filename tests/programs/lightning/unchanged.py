"""Prints, for each way to make a trainer, whether it is warned of separate models."""

import sys
import warnings

from lightning import Fabric, Trainer

from support import training
from support.lightning_model import QUIET, Model, loader


def is_warned(make, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        make(**options)
    return any(
        "devices=2, num_nodes=1" in str(w.message) and w.filename == __file__ for w in caught
    )


def work(rank=None):
    if "integrated" in sys.argv:  # Under another launcher, nothing else of ours is loaded.
        __import__("pjrt_bridge.integrations.lightning")
    warned = [is_warned(Trainer, **QUIET), is_warned(Fabric, accelerator="cpu")]
    warned.append(is_warned(Trainer, devices=2, **QUIET))

    from pjrt_bridge.integrations.lightning import LaunchEnvironment

    advised = Trainer(devices=2, num_nodes=1, plugins=[LaunchEnvironment()], **QUIET)
    advised.fit(model := Model(), loader())
    assert advised.world_size == 2
    training.check([training.weights_of(model)], 1)
    print(f"{[*warned, is_warned(Trainer, devices=1, **QUIET)]}\n", end="")


if __name__ == "__main__" and "spawn" in sys.argv:
    __import__("pjrt_bridge").spawn(work, nprocs=2)
elif __name__ == "__main__":
    work()

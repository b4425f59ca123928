"""Knows nothing of us. Prints who warned of separate models, and whether the advice gives one."""

import sys
import warnings

from lightning import Fabric, Trainer

from support import training
from support.lightning_model import QUIET, Model, loader


def work(rank=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Trainer(**QUIET)
        Fabric(accelerator="cpu")
        trainer = Trainer(devices=2, num_nodes=1, **QUIET)
    trainer.fit(model := Model(), loader())
    training.check([training.weights_of(model)], 1)
    warned = [each for each in caught if "a model of its own" in str(each.message)]
    print([(each.filename == __file__, "devices=2" in str(each.message)) for each in warned])


if __name__ == "__main__" and "spawn" in sys.argv:
    __import__("pjrt_bridge").spawn(work, nprocs=2)
elif __name__ == "__main__":
    work()

"""Lightning, under each of its packages' names, and torchmetrics. They read the rank on import."""

import logging
import os
from typing import Any

from pjrt_bridge._frameworks.framework import Framework, required

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "SLURM_PROCID", "JSM_NAMESPACE_RANK")
_METRICS_READER = "torchmetrics.utilities.prints"


def _read_rank(module: Any) -> None:
    """By Lightning's rule: the first of the variables that is set, else 0."""
    ranks = (os.environ[name] for name in _RANK_VARIABLES if name in os.environ)
    required(module, "rank_zero_only").rank = int(next(ranks, 0))


def _read_local_rank(module: Any) -> None:
    required(module, "rank_zero_only").rank = int(os.environ.get("LOCAL_RANK", 0))


def _defer_to_root(package: Any) -> None:
    """It gives its logger a handler of its own only if the root has none."""
    if logging.root.hasHandlers():
        logger = logging.getLogger(package.__name__)
        logger.handlers[-1:], logger.propagate = [], True


def _lightning(package: str, fabric: str, *loggers: str) -> Framework:
    reader = f"{fabric}.utilities.rank_zero"
    return Framework(
        package,
        is_vouched=True,
        harmless_reads={reader: _RANK_VARIABLES},
        arrivals={reader: _read_rank, **dict.fromkeys((fabric, *loggers), _defer_to_root)},
    )


FRAMEWORKS = [
    _lightning("lightning", "lightning.fabric", "lightning.pytorch"),
    _lightning("lightning_fabric", "lightning_fabric"),
    _lightning("pytorch_lightning", "lightning_fabric", "pytorch_lightning"),
    Framework(
        "torchmetrics",
        is_vouched=True,
        harmless_reads={_METRICS_READER: ("LOCAL_RANK",)},
        arrivals={_METRICS_READER: _read_local_rank},
    ),
]

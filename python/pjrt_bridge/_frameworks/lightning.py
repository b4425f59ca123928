"""Lightning, under each of its packages' names, and torchmetrics. They read the rank on import."""

import functools
import os
import sys
from typing import Any

from pjrt_bridge._frameworks.framework import Framework, required

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "SLURM_PROCID", "JSM_NAMESPACE_RANK")
_METRICS_READER = "torchmetrics.utilities.prints"


def _read_rank(reader: str, package: Any) -> None:
    if module := sys.modules.get(reader):
        required(module, "rank_zero_only").rank = required(module, "_get_rank")() or 0


def _read_local_rank(torchmetrics: Any) -> None:
    if module := sys.modules.get(_METRICS_READER):
        required(module, "rank_zero_only").rank = int(os.environ.get("LOCAL_RANK", 0))


def _lightning(package: str, fabric: str) -> Framework:
    reader = f"{fabric}.utilities.rank_zero"
    return Framework(
        package,
        companions={package: ("torch._dynamo",)},
        harmless_reads={reader: _RANK_VARIABLES},
        after_fork=functools.partial(_read_rank, reader),
    )


FRAMEWORKS = [
    _lightning("lightning", "lightning.fabric"),
    _lightning("lightning_fabric", "lightning_fabric"),
    _lightning("pytorch_lightning", "lightning_fabric"),
    Framework(
        "torchmetrics",
        harmless_reads={_METRICS_READER: ("LOCAL_RANK",)},
        after_fork=_read_local_rank,
    ),
]

"""Lightning, under each of its packages' names, and torchmetrics. They read the rank on import."""

import functools
import logging
import os
from typing import Any

from pjrt_bridge import native
from pjrt_bridge._frameworks import training_alone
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


def _is_alone(trainer: Any) -> bool:
    environment = getattr(trainer.strategy, "cluster_environment", None)
    if environment is None:  # A single device, which is the default on the CPU.
        return True
    if environment.creates_processes_externally:
        return bool(environment.world_size() < native.process_count())
    # It will start workers of its own, which is right only for a host's one task.
    return native.local_process_count() > 1


def _warn_if_training_alone(class_name: str, module: Any) -> None:
    ours = "lightning" if module.__name__.startswith("lightning.") else "pytorch_lightning"
    training_alone.check_when_made(
        required(module, class_name),
        _is_alone,
        "pass devices={place.local_process_count}, num_nodes={place.host_count} and "
        f"plugins=[LaunchEnvironment()], from pjrt_bridge.integrations.{ours}.",
    )


def _lightning(package: str, fabric: str, trainer: str | None = None) -> Framework:
    """`fabric` and `trainer` name the packages that it uses for those classes."""
    reader = f"{fabric}.utilities.rank_zero"
    used = {fabric: ("fabric", "Fabric")}
    used |= {trainer: ("trainer.trainer", "Trainer")} if trainer else {}
    return Framework(
        package,
        is_vouched=True,
        harmless_reads={reader: _RANK_VARIABLES},
        arrivals={reader: _read_rank, **dict.fromkeys(used, _defer_to_root)},
        remedies={
            f"{owner}.{module}": functools.partial(_warn_if_training_alone, class_name)
            for owner, (module, class_name) in used.items()
            if owner.startswith(package)
        },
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

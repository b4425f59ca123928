"""Readying this process for TorchTPU, which reads its place in a job only from the environment."""

import importlib.metadata
import os

import torch

import pjrt_bridge as pb
from pjrt_bridge import native
from pjrt_bridge._launcher.system.variables import apply_changes


def take_device() -> torch.device:
    """Call it before TorchTPU makes its client. That client lasts, so the variables stay set."""
    plan = native._plan_in_place()
    changes = (plan.import_environment, plan.shared_environment, *plan.worker_environments)
    environment = dict(os.environ)
    apply_changes(environment, *changes)
    if "TORCH_TPU_TOPOLOGY" not in environment:  # TorchTPU would abort the process.
        raise pb.FailedPreconditionError(
            " ".join(["This process has no place in a mesh for TorchTPU.", *plan.warnings]),
            "Start the job with `pjrt-bridge run` on each host, with all its chips visible.",
        )
    native._cede_devices("TorchTPU", 'Use torch.device("tpu") in its place.')
    apply_changes(os.environ, *changes)
    # Importing torch has done this, unless its automatic loading of backends was off.
    for backend in importlib.metadata.entry_points(group="torch.backends", name="torch_tpu"):
        backend.load()()
    return torch.device("tpu")

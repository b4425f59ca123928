"""transformers, and the libraries that come with it."""

import contextlib
import os
from typing import Any

from pjrt_bridge._frameworks import training_alone
from pjrt_bridge._frameworks.framework import DIRECTORY, Framework, required

_IMPORTED_TO_PREPARE_A_MODEL = ("torch.distributed.algorithms.ddp_comm_hooks",)


def _note_directory(rich: Any) -> None:
    with contextlib.suppress(OSError):
        rich._IMPORT_CWD = os.getcwd()


def _note_original_directory(process: Any) -> None:
    with contextlib.suppress(OSError):
        process.ORIGINAL_DIR = os.getcwd()


def _draw_key(process: Any) -> None:
    process.current_process().authkey = os.urandom(32)


def _warn_if_training_alone(module: Any) -> None:
    """On a host with no GPU, accelerate ignores the job's other processes unless it is told to use
    the CPU, and does not say so. transformers' Trainer makes an Accelerator too.
    """
    training_alone.check_when_made(
        required(module, "Accelerator"),
        lambda accelerator: getattr(accelerator, "num_processes", None) == 1,
        "pass cpu=True to Accelerator, or use_cpu=True to TrainingArguments, if it is on the CPU.",
    )


FRAMEWORKS = [
    Framework(
        "transformers",
        is_vouched=True,
        renewals={
            "transformers.utils.hub": lambda hub: setattr(hub, "SESSION_ID", os.urandom(16).hex())
        },
        # It makes a path that only its own developers' tools use.
        harmless_reads={"transformers.utils.auto_docstring": (DIRECTORY,)},
    ),
    Framework(
        "accelerate",
        is_vouched=True,
        companions={"accelerate": _IMPORTED_TO_PREPARE_A_MODEL},
        remedies={"accelerate.accelerator": _warn_if_training_alone},
    ),
    Framework("huggingface_hub", is_vouched=True),
    Framework("peft", is_vouched=True),
    Framework(
        "datasets",
        is_vouched=True,
        renewals={
            "datasets.fingerprint": lambda module: required(module, "fingerprint_rng").seed()
        },
    ),
    Framework("tqdm", is_vouched=True, scans={"tqdm.utils": "TQDM_"}),
    # The copy of multiprocessing in datasets.
    Framework(
        "multiprocess",
        harmless_reads={"multiprocess.process": (DIRECTORY,)},
        renewals={"multiprocess.process": _draw_key},
        arrivals={"multiprocess.process": _note_original_directory},
    ),
    Framework("rich", harmless_reads={"rich": (DIRECTORY,)}, arrivals={"rich": _note_directory}),
    Framework("fsspec", scans={"fsspec.config": "FSSPEC_"}),
]

"""transformers, and the libraries that come with it."""

import contextlib
import os
from typing import Any

from pjrt_bridge._frameworks.framework import DIRECTORY, Framework

_IMPORTED_TO_PREPARE_A_MODEL = ("torch.distributed.algorithms.ddp_comm_hooks",)


def _note_directory(rich: Any) -> None:
    with contextlib.suppress(OSError):
        rich._IMPORT_CWD = os.getcwd()


def _note_original_directory(multiprocess: Any) -> None:
    with contextlib.suppress(OSError):
        multiprocess.process.ORIGINAL_DIR = os.getcwd()


FRAMEWORKS = [
    Framework(
        "transformers",
        companions={"transformers:Trainer": _IMPORTED_TO_PREPARE_A_MODEL},
        # It makes a path that only its own developers' tools use.
        harmless_reads={"transformers.utils.auto_docstring": (DIRECTORY,)},
    ),
    Framework("accelerate", companions={"accelerate": _IMPORTED_TO_PREPARE_A_MODEL}),
    Framework("huggingface_hub"),
    # It draws a session's id, which only labels its requests to the Hub.
    Framework("diffusers"),
    # The copy of multiprocessing in datasets. It draws the key that a family of processes shares.
    Framework(
        "multiprocess",
        harmless_reads={"multiprocess.process": (DIRECTORY,)},
        after_fork=_note_original_directory,
    ),
    Framework("rich", harmless_reads={"rich": (DIRECTORY,)}, after_fork=_note_directory),
    Framework("fsspec", scans={"fsspec.config": "FSSPEC_"}),
    Framework("tqdm", scans={"tqdm.utils": "TQDM_"}),
]

"""transformers, and the libraries that come with it."""

import contextlib
import os
from typing import Any

from pjrt_bridge._frameworks.framework import DIRECTORY, Framework

_IMPORTED_TO_PREPARE_A_MODEL = ("torch.distributed.algorithms.ddp_comm_hooks",)


def _note_directory(rich: Any) -> None:
    with contextlib.suppress(OSError):
        rich._IMPORT_CWD = os.getcwd()


FRAMEWORKS = [
    Framework(
        "transformers",
        companions={"transformers:Trainer": _IMPORTED_TO_PREPARE_A_MODEL},
        # It makes a path that only its own developers' tools use.
        harmless_reads={"transformers.utils.auto_docstring": (DIRECTORY,)},
    ),
    Framework("accelerate", companions={"accelerate": _IMPORTED_TO_PREPARE_A_MODEL}),
    Framework("huggingface_hub"),
    Framework("rich", harmless_reads={"rich": (DIRECTORY,)}, after_fork=_note_directory),
    Framework("fsspec", scans={"fsspec.config": "FSSPEC_"}),
    Framework("tqdm", scans={"tqdm.utils": "TQDM_"}),
]

"""transformers, and the libraries that come with it."""

import contextlib
import os
from typing import Any

from pjrt_bridge._frameworks.framework import DIRECTORY, Framework


def _note_directory(rich: Any) -> None:
    with contextlib.suppress(OSError):
        rich._IMPORT_CWD = os.getcwd()


FRAMEWORKS = [
    # It makes a path that only its own developers' tools use.
    Framework("transformers", harmless_reads={"transformers.utils.auto_docstring": (DIRECTORY,)}),
    Framework("accelerate"),
    Framework("huggingface_hub"),
    Framework("rich", harmless_reads={"rich": (DIRECTORY,)}, after_fork=_note_directory),
    Framework("fsspec", scans={"fsspec.config": "FSSPEC_"}),
    Framework("tqdm", scans={"tqdm.utils": "TQDM_"}),
]

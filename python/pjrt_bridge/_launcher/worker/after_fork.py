"""Makes a fork of the template behave as a fresh interpreter would."""

import ctypes
import gc
import os
import sys
from pathlib import Path

_OPENBLAS, _MKL, _OMP = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"
# The template imports with each at 1, since a thread pool does not survive a fork.
POOL_VARIABLES = (_OPENBLAS, _MKL, _OMP)

_OPENBLAS_SETTERS = [
    f"{prefix}openblas_set_num_threads{suffix}"
    for prefix in ("", "scipy_")
    for suffix in ("", "64_")
]
# Part of a library's file name, its own variable, and the functions that may resize its pool.
_POOLS = (
    ("openblas", _OPENBLAS, _OPENBLAS_SETTERS),
    ("mkl_rt", _MKL, ["MKL_Set_Num_Threads"]),
    ("omp", _OMP, ["omp_set_num_threads"]),
)


def refresh() -> None:
    gc.enable()
    # The `random` module reseeds itself after a fork.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if any(_pool_size(variable) > 1 for variable in POOL_VARIABLES):
        _resize_pools()
        if torch:
            torch.set_num_threads(_pool_size(_MKL))


def _pool_size(variable: str) -> int:
    text = os.environ.get(variable) or os.environ.get(_OMP, "")
    first = text.partition(",")[0].strip()
    return max(int(first), 1) if first.isdecimal() else 1


def _resize_pools() -> None:
    mappings = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    for path in {Path(line.split(maxsplit=5)[5]) for line in mappings if "/lib" in line}:
        for part, variable, setters in _POOLS:
            if part not in path.name or not path.name.startswith("lib") or not path.exists():
                continue
            library = ctypes.CDLL(str(path), os.RTLD_NOLOAD)
            for setter in filter(None, (getattr(library, name, None) for name in setters)):
                setter(_pool_size(variable))

"""The thread pools of OpenBLAS, MKL and OpenMP, whichever library has loaded them."""

import ctypes
import os
from pathlib import Path

OPENBLAS, MKL, OMP = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"
# The template imports with each at 1, since a thread pool does not survive a fork.
POOL_VARIABLES = (OPENBLAS, MKL, OMP)

_OPENBLAS_SETTERS = [
    f"{prefix}openblas_set_num_threads{suffix}"
    for prefix in ("", "scipy_")
    for suffix in ("", "64_")
]
# Part of a library's file name, its own variable, and the functions that may resize its pool.
_POOLS = (
    ("openblas", OPENBLAS, _OPENBLAS_SETTERS),
    ("mkl_rt", MKL, ["MKL_Set_Num_Threads"]),
    ("omp", OMP, ["omp_set_num_threads"]),
)


def are_wanted() -> bool:
    return any(size(variable) > 1 for variable in POOL_VARIABLES)


def size(variable: str) -> int:
    text = os.environ.get(variable) or os.environ.get(OMP, "")
    first = text.partition(",")[0].strip()
    return max(int(first), 1) if first.isdecimal() else 1


def resize() -> None:
    """Gives each loaded pool the size that this process's variables ask for."""
    if not are_wanted():
        return
    mappings = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    for path in {Path(line.split(maxsplit=5)[5]) for line in mappings if "/lib" in line}:
        for part, variable, setters in _POOLS:
            if part not in path.name or not path.name.startswith("lib") or not path.exists():
                continue
            library = ctypes.CDLL(str(path), os.RTLD_NOLOAD)
            for setter in filter(None, (getattr(library, name, None) for name in setters)):
                setter(size(variable))

"""The thread pools of OpenBLAS, MKL and OpenMP, whichever library has loaded them."""

import os
from pathlib import Path
from typing import Any

OPENBLAS, MKL, OMP = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"
# The template imports with each at 1, since a thread pool does not survive a fork.
POOL_VARIABLES = (OPENBLAS, MKL, OMP)

_OWN_VARIABLES = {"openblas": OPENBLAS, "mkl": MKL}

_pools: list[Any] = []


def find() -> None:
    """In the template, after its imports, so that no worker pays for the search."""
    before = set(os.environ)
    import threadpoolctl

    for name in set(os.environ) - before:  # It tells OpenMP to put up with a second runtime.
        del os.environ[name]
    _pools[:] = threadpoolctl.ThreadpoolController().lib_controllers


def size(variable: str) -> int | None:
    """What the environment asks of the pool whose own variable that is."""
    text = os.environ.get(variable) or os.environ.get(OMP, "")
    first = text.partition(",")[0].strip()
    return max(int(first), 1) if first.isdecimal() else None


def physical_cores() -> int:
    cpus = os.sched_getaffinity(0)
    lists = (Path(f"/sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list") for n in cpus)
    return len({file.read_text() if file.exists() else file for file in lists})


def resize() -> None:
    """Gives each pool the size that it would have had, if loaded in this process."""
    for pool in _pools:
        wanted = size(_OWN_VARIABLES.get(pool.internal_api, OMP)) or len(os.sched_getaffinity(0))
        if wanted > 1:
            pool.set_num_threads(wanted)

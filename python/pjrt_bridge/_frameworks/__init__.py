"""What the launcher must know of other libraries: a file for each. None is imported from here."""

import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from pjrt_bridge._frameworks import (
    generators,
    hugging_face,
    import_hook,
    jax,
    joblib,
    lightning,
    numpy,
    pyarrow,
    scipy,
    sympy,
    testing,
    thread_pools,
    torch,
    torch_xla,
)
from pjrt_bridge._frameworks.framework import Framework, Journey, Reducer, optional_remedy

ALL = (
    numpy.FRAMEWORK,
    scipy.FRAMEWORK,
    sympy.FRAMEWORK,
    joblib.FRAMEWORK,
    pyarrow.FRAMEWORK,
    torch.FRAMEWORK,
    torch_xla.FRAMEWORK,
    *lightning.FRAMEWORKS,
    *hugging_face.FRAMEWORKS,
    *jax.FRAMEWORKS,
    *testing.FRAMEWORKS,
)

HELPERS = tuple(name for framework in ALL for name in framework.helpers)
FORKABLE_THREADS = {name for framework in ALL for name in framework.forkable_threads}
PASSING_GENERATORS = {name for framework in ALL for name in framework.passing_generators}

COMPANIONS = {name: modules for each in ALL for name, modules in each.companions.items()}
HARMLESS_READS = {module: names for each in ALL for module, names in each.harmless_reads.items()}
SCANS = {module: prefix for each in ALL for module, prefix in each.scans.items()}

_PACKAGES = {framework.package for framework in ALL}
_LOST_PEER = "|".join(framework.lost_peer for framework in ALL if framework.lost_peer)


def _imported() -> Iterator[tuple[Framework, Any]]:
    for framework in ALL:
        if sys.modules.get(framework.package):
            # This waits if another replica's thread is still importing it.
            yield framework, importlib.import_module(framework.package)


def after_fork() -> None:
    thread_pools.resize()
    generators.reseed()
    for framework, module in _imported():
        if framework.after_fork:
            framework.after_fork(module)


def before_teardown() -> None:
    for framework, module in _imported():
        if framework.before_teardown:
            with optional_remedy():
                framework.before_teardown(module)


def reducers(journey: Journey) -> list[Reducer]:
    return [each.reducer(module, journey) for each, module in _imported() if each.reducer]


def describes(module_name: str) -> bool:
    return module_name.partition(".")[0] in _PACKAGES


def preparations() -> list[Callable[[], None]]:
    return [each.preparation(module) for each, module in _imported() if each.preparation]


def is_verdict(error: BaseException) -> bool:
    return any(each.is_verdict and each.is_verdict(module, error) for each, module in _imported())


def means_lost_peer(summary: str) -> bool:
    """Whether an exception, given as its last line, is what a peer's end causes."""
    return bool(re.search(_LOST_PEER, summary, re.IGNORECASE))


@functools.cache
def apply_remedies() -> None:
    for framework in ALL:
        for name, remedy in framework.remedies.items():
            import_hook.when_imported(name, optional_remedy()(remedy))

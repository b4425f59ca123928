"""What the launcher must know of other libraries: a file for each. None is imported from here."""

import importlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast

from pjrt_bridge._frameworks import (
    hugging_face,
    hydra,
    import_hook,
    jax,
    lightning,
    numpy,
    science,
    testing,
    torch,
    torch_xla,
    warning_filters,
)
from pjrt_bridge._frameworks.framework import Framework, Journey, Reducer, optional_remedy

ALL = (
    numpy.FRAMEWORK,
    *science.FRAMEWORKS,
    *torch.FRAMEWORKS,
    torch_xla.FRAMEWORK,
    *lightning.FRAMEWORKS,
    *hugging_face.FRAMEWORKS,
    hydra.FRAMEWORK,
    *jax.FRAMEWORKS,
    *testing.FRAMEWORKS,
)

HELPERS = tuple(name for framework in ALL for name in framework.helpers)
FORKABLE_THREADS = {name for framework in ALL for name in framework.forkable_threads}
VOUCHED = {framework.package for framework in ALL if framework.is_vouched}
SETTINGS = {word: pattern for framework in ALL for word, pattern in framework.settings.items()}

COMPANIONS = {name: modules for each in ALL for name, modules in each.companions.items()}
HARMLESS_READS = {module: names for each in ALL for module, names in each.harmless_reads.items()}
SCANS = {module: prefix for each in ALL for module, prefix in each.scans.items()}

_PACKAGES = {framework.package for framework in ALL}
_RENEWALS = {name: renewal for each in ALL for name, renewal in each.renewals.items()}
_ARRIVALS = {name: arrival for each in ALL for name, arrival in each.arrivals.items()}
_CONFIGURATIONS = {(each.package, name) for each in ALL for name in each.configurations}
_LOST_PEER = "|".join(framework.lost_peer for framework in ALL if framework.lost_peer)

_remedied: set[str] = set()


def _imported() -> Iterator[tuple[Framework, Any]]:
    for framework in ALL:
        if sys.modules.get(framework.package):
            # This waits if another replica's thread is still importing it.
            yield framework, importlib.import_module(framework.package)


def renew(modules: Mapping[str, Any]) -> None:
    for name, renewal in _RENEWALS.items():
        if name in modules:
            renewal(modules[name])


def arrive(modules: Mapping[str, Any]) -> None:
    for name, arrival in _ARRIVALS.items():
        if name in modules:
            arrival(modules[name])


def before_teardown() -> None:
    for framework, module in _imported():
        if framework.before_teardown:
            with optional_remedy():
                framework.before_teardown(module)


def reducers(journey: Journey) -> list[Reducer]:
    return [each.reducer(module, journey) for each, module in _imported() if each.reducer]


def describes(module_name: str) -> bool:
    return module_name.partition(".")[0] in _PACKAGES


def is_configuration(kind: type) -> bool:
    return (str(kind.__module__).partition(".")[0], kind.__name__) in _CONFIGURATIONS


def preparations() -> list[Callable[[], None]]:
    return [each.preparation(module) for each, module in _imported() if each.preparation]


def call_settings() -> object:
    """In the caller, what a call takes along: the warning filters, while pytest runs a test.

    It is plain data, and equals the last unless something has changed.
    """
    return warning_filters.describe() if testing.is_in_test() else None


def apply_call_settings(settings: object) -> None:
    """In a worker, just before its replicas call the function. Replaces any earlier settings."""
    warning_filters.adopt(cast("warning_filters.Filters | None", settings))


def is_verdict(error: BaseException) -> bool:
    return any(each.is_verdict and each.is_verdict(module, error) for each, module in _imported())


def means_lost_peer(summary: str) -> bool:
    """Whether an exception, given as its last line, is what a peer's end causes."""
    return bool(re.search(_LOST_PEER, summary, re.IGNORECASE))


def apply_remedies(frameworks: Iterable[Framework] = ALL) -> None:
    """Each is applied once in a process."""
    for framework in frameworks:
        if framework.package not in _remedied:
            _remedied.add(framework.package)
            for name, remedy in framework.remedies.items():
                import_hook.when_imported(name, optional_remedy()(remedy))

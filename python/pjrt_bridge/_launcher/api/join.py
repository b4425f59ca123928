"""Taking part in a job that another launcher started, without starting any process."""

import contextlib
import copy
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from pjrt_bridge import _frameworks, native
from pjrt_bridge._launcher.control.planning import warn
from pjrt_bridge._launcher.control.settings import Settings
from pjrt_bridge._launcher.system import identity, variables
from pjrt_bridge._values import LaunchPlan

T = TypeVar("T")

_HEEDED_OR_TOLD = ("env", "numa_binding")  # The plan has a warning for the second.


@contextlib.contextmanager
def environment(plan: LaunchPlan, settings: Settings) -> Iterator[None]:
    """Gives this process a worker's variables for a while."""
    if ignored := [name for name in settings.changed() if name not in _HEEDED_OR_TOLD]:
        warn(
            f"Ignoring {', '.join(ignored)}, since another launcher "
            f"({native.placement().source}) started this process."
        )
    changes = (
        settings.env,
        plan.import_environment,
        plan.shared_environment,
        *plan.worker_environments,
    )
    with variables.changed_environment(*changes):
        yield


def call_in_place(
    fn: Callable[..., T], args: Sequence[Any], plan: LaunchPlan, settings: Settings
) -> list[T]:
    replica_count = plan.selection.devices_per_process
    _frameworks.apply_remedies()
    with environment(plan, settings):
        if replica_count == 1:
            return [fn(native.global_ordinal(), *args)]
        before = native.placement().devices_per_process
        native._set_devices_per_process(replica_count)
        by_process = native._exchange_by_process(False)
        try:
            return _call_on_threads(fn, args, replica_count)
        finally:
            native._exchange_by_process(by_process)
            native._set_devices_per_process(before)


def _call_on_threads(fn: Callable[..., T], args: Sequence[Any], count: int) -> list[T]:
    """Raises the first failure at once: the other replicas may be waiting for that one forever."""
    outcomes: queue.SimpleQueue[tuple[int, T] | BaseException] = queue.SimpleQueue()

    def replica(index: int, own_args: Sequence[Any]) -> None:
        try:
            native._bind_replica(index)
            identity.replica.index = index
            result = fn(native.global_ordinal(), *own_args)
            outcomes.put((native.global_ordinal(), result))
        except BaseException as error:
            outcomes.put(error)

    for index, own_args in enumerate([copy.deepcopy(args) for _ in range(count)]):
        threading.Thread(target=replica, args=(index, own_args), daemon=True).start()
    results = {}
    for _ in range(count):
        outcome = outcomes.get()
        if isinstance(outcome, BaseException):
            raise outcome
        results[outcome[0]] = outcome[1]
    return [results[ordinal] for ordinal in sorted(results)]

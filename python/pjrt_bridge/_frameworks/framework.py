"""The form in which each library's file describes it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

# A pickler's `reducer_override`: returns NotImplemented for an object that is not its concern.
Reducer = Callable[[Any], Any]


@dataclass(frozen=True)
class Framework:
    """A hook is given the library's top module, and is called only if the process imported it."""

    package: str
    # What the template imports for a job that uses the library. None of it may start a thread or
    # open a driver.
    preloads: tuple[str, ...] = ()
    # Whether importing it reads the rank, so that every fork would believe that it is rank 0.
    reads_rank: bool = False
    # Redoes in a fork what a fresh import would have done for that process alone.
    after_fork: Callable[[Any], None] | None = None
    # Makes the reducer for one pickle. The flag says that reading it must wake no driver.
    reducer: Callable[[Any, bool], Reducer] | None = None
    # A pattern for the errors that it raises in the peers of a worker that has gone.
    lost_peer: str | None = None
    # By the name of one of its modules, what a worker changes in that module once it is imported.
    remedies: dict[str, Callable[[Any], None]] = field(default_factory=dict)
    # Modules whose `weakref.finalize` callbacks are slow and have no effect outside the process.
    idle_finalizers: tuple[str, ...] = ()

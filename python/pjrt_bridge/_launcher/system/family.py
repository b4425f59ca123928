"""A worker's place among multiprocessing's processes."""

import itertools
import multiprocessing
import os
from dataclasses import dataclass
from multiprocessing import process, resource_tracker
from typing import Any


@dataclass(eq=False, repr=False)
class Family:
    """The caller, and the children that multiprocessing would have made for the launch."""

    key: bytes
    parent: tuple[str, int]  # Its name and pid.
    members: list[tuple[str, tuple[int, ...]]]  # By local rank, a name and its numbers.
    start_method: str
    daemon: bool


def _new_process(start_method: str) -> Any:
    return multiprocessing.get_context(start_method).Process()  # type: ignore[attr-defined]


def plan(count: int, start_method: str = "spawn", daemon: bool = False) -> Family:
    """In the caller. The workers get the names that multiprocessing's next children would have."""
    caller = multiprocessing.current_process()
    children = [_new_process(start_method) for _ in range(count)]
    members = [(child.name, child._identity) for child in children]
    return Family(bytes(caller.authkey), (caller.name, os.getpid()), members, start_method, daemon)


def running_tracker() -> int | None:
    """The pipe to this process's resource tracker, unless that would have to be started."""
    tracker: Any = resource_tracker._resource_tracker
    return None if tracker._fd is None else resource_tracker.getfd()


def join(family: Family, local_rank: int, tracker_pipe: int) -> None:
    """Makes this worker the caller's child in multiprocessing's eyes. It shares the caller's
    resource tracker, since one of its own would remove the caller's shared memory at its end.
    """
    this = _new_process(family.start_method)
    this.name, this._identity = family.members[local_rank]
    this._parent_name, this._parent_pid = family.parent
    this.authkey, this.daemon = family.key, family.daemon
    state: Any = process
    state._current_process, state._process_counter = this, itertools.count(1)
    # Its sentinel is never ready, since a worker does not outlive its caller.
    state._parent_process = state._ParentProcess(*family.parent, os.eventfd(0))
    tracker: Any = resource_tracker._resource_tracker
    tracker._fd, tracker._pid = tracker_pipe, None


def bequeath(name: str, value: object) -> None:
    """Has `value` pickled for each child that multiprocessing starts as a new interpreter."""
    multiprocessing.current_process()._config[name] = value  # type: ignore[attr-defined]


def use_temporary_directory(directory: os.PathLike[str]) -> None:
    bequeath("tempdir", directory)

"""A worker's place among multiprocessing's processes."""

import multiprocessing
import os
from multiprocessing import resource_tracker
from typing import Any


def authentication_key() -> bytes:
    return bytes(multiprocessing.current_process().authkey)


def running_tracker() -> int | None:
    """The pipe to this process's resource tracker, unless that would have to be started."""
    tracker: Any = resource_tracker._resource_tracker
    return None if tracker._fd is None else resource_tracker.getfd()


def join_callers_family(key: bytes, tracker_pipe: int) -> None:
    """In a worker. With a tracker of its own, it would remove the caller's memory as it ended."""
    multiprocessing.current_process().authkey = key
    tracker: Any = resource_tracker._resource_tracker
    tracker._fd, tracker._pid = tracker_pipe, None


def use_temporary_directory(directory: os.PathLike[str]) -> None:
    multiprocessing.current_process()._config["tempdir"] = directory  # type: ignore[attr-defined]

"""Which worker this process is."""

import os
import threading
from collections.abc import Callable
from typing import Any

from pjrt_bridge import _job_variables, native

# Tells the launch a replica's index in this process and its new rank. Set in our workers.
announce_rank: Callable[[int, int], None] | None = None
# Has the `index` of the replica that a thread runs. Any other thread counts as the first.
replica = threading.local()
_states: dict[int, dict[Any, Any]] = {}  # By that index.


def restart_count() -> int:
    """How many times this job's workers have been started again, by us or by torchrun."""
    return _job_variables.restart_count(os.environ)


def state() -> dict[Any, Any]:
    """The calling replica's own dict, which lasts as long as the replica does."""
    return _states.setdefault(getattr(replica, "index", 0), {})


def adopt_rank(ordinal: int) -> None:
    """Gives the calling replica the rank that a framework chose, in errors, logs and tags too."""
    native._adopt_ordinal(ordinal)
    if announce_rank:
        announce_rank(getattr(replica, "index", 0), ordinal)

"""The lifetimes of torch's process groups."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

from pjrt_bridge._frameworks.framework import optional_remedy, required
from pjrt_bridge._frameworks.torch import recorder

_TABLES = ("pg_map", "pg_names", "pg_group_ranks", "pg_backend_config", "tags_to_pg", "pg_to_tag")

# By each DDP module, a list of the group that must outlive its reducer.
ddp_modules: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
when_made: list[Callable[[], None]] = []  # Each is called for a new default group.


def outlive_reducers(ddp_module: Any) -> None:
    """Has a DDP module let go of its group last, which prevents a deadlock.

    A gloo group's destructor waits for threads that may need the GIL. The group's Python object
    releases the GIL for that, but DDP's reducer and logger do not, and after
    `destroy_process_group()` they hold the last references. The group lives no longer than before.
    """
    ddp = required(ddp_module, "DistributedDataParallel")
    make_reducer = required(ddp, "_ddp_init_helper")

    @functools.wraps(make_reducer)
    def make_reducer_and_hold_group(self: Any, *args: object, **kwargs: object) -> None:
        make_reducer(self, *args, **kwargs)
        with optional_remedy():
            held = ddp_modules[self] = [required(self, "process_group")]
            for name in ("reducer", "logger"):
                # pybind11 calls back only after it has destroyed the C++ object.
                weakref.finalize(required(self, name), id, held).atexit = False

    ddp._ddp_init_helper = make_reducer_and_hold_group


def announce_default_groups(c10d: Any) -> None:
    """torch has no hook for the making of a group."""
    update = required(c10d, "_update_default_pg")

    @functools.wraps(update)
    def update_and_announce(group: object) -> None:
        update(group)
        if group is not None:
            with contextlib.suppress(Exception):  # Whoever reads the record says what is wrong.
                recorder.forget_groups()
            for hook in when_made:
                hook()

    c10d._update_default_pg = update_and_announce


def live(c10d: Any) -> dict[Any, str]:
    """This process's groups, with their names."""
    return {**required(required(c10d, "_world"), "pg_names")}


def drop_all(torch: Any) -> None:
    """Lets go of the groups that were never destroyed, as tearing torch down would.

    Their destructors end their threads, and remove the file of a `file://` store.
    """
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        world = required(torch.distributed.distributed_c10d, "_world")
        for table in _TABLES:
            required(world, table).clear()
        world.default_pg = None

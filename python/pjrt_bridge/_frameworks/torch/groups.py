"""Keeps torch's process groups alive until the process exits.

After `destroy_process_group()`, a DDP module may hold the last reference to a gloo group. Freeing
it then runs the group's destructor with the GIL held, waiting for a thread that needs the GIL.
"""

import atexit
import contextlib
import ctypes
import functools
import os
from typing import Any


def keep_alive(distributed: Any) -> None:
    c10d = distributed.distributed_c10d
    destroy = c10d.destroy_process_group

    @functools.wraps(destroy)
    def destroy_process_group(group: object = None) -> None:
        for alive in c10d._world.pg_map:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(alive))
        if group is None or group is c10d._world.default_pg:
            _leave_file_store(c10d)
        # A kept group keeps its store, so the next must not take its name and read its old keys.
        count = c10d._world.group_count
        destroy(group)
        c10d._world.group_count = count

    distributed.destroy_process_group = c10d.destroy_process_group = destroy_process_group
    atexit.register(_leave_file_store, c10d)


def _leave_file_store(c10d: Any) -> None:
    """The last to leave a `file://` store removes the file, as its destructor would have."""
    if not c10d.is_initialized():
        return
    store = c10d._get_default_store()
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    # One that the program made itself may serve another group.
    if not hasattr(store, "path") or not str(c10d._default_pg_init_method).startswith("file:"):
        return
    with contextlib.suppress(OSError, RuntimeError):
        if store.add(f"left/{c10d._world.default_pg.group_name}", 1) == c10d.get_world_size():
            os.unlink(store.path)

"""Keeps torch's process groups alive until the process exits.

After `destroy_process_group()`, a DDP module may hold the last reference to a gloo group. Freeing
it then runs the group's destructor with the GIL held, waiting for a thread that needs the GIL.
"""

import atexit
import contextlib
import ctypes
import functools
import importlib.util
import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# How many launches the caller had made before this one. Each host of a job counts alike.
LAUNCH_NUMBER = "PJRT_BRIDGE_LAUNCH_NUMBER"

_PACKAGE = "torch.distributed"


@functools.cache
def keep_alive() -> None:
    """Takes effect now if torch is imported, and otherwise when it is."""
    if _PACKAGE in sys.modules:
        _wrap_destroy(sys.modules[_PACKAGE])
    else:
        sys.meta_path.insert(0, _WhenImported())


class _WhenImported:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != _PACKAGE:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                _wrap_destroy(module)

            spec.loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec


def served_by_torchrun(environment: Mapping[str, str] = os.environ) -> bool:
    """Whether the job's store is torchrun's, which outlives a launch and a restart."""
    return environment.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def _wrap_destroy(distributed: Any) -> None:
    if not distributed.is_available():
        return
    c10d = distributed.distributed_c10d
    if served_by_torchrun():  # A group's keys follow its number.
        c10d._world.group_count += int(os.environ.get(LAUNCH_NUMBER, 0)) * 10**5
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

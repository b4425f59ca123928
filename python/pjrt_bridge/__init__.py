"""Find a host's devices, initialise PJRT safely, count replicas and start one worker per device.

Importing starts no thread, loads no plugin, imports no framework and changes no variable.
"""

from pjrt_bridge import native
from pjrt_bridge.native import (
    Buffer,
    Client,
    Device,
    Executable,
    __version__,
    device,
    device_type,
    devices,
    discover,
    global_ordinal,
    host_index,
    init,
    is_initialized,
    is_master,
    local_ordinal,
    local_process_count,
    placement,
    process_count,
    process_index,
    register_accelerator,
    replication_device_count,
    replication_devices,
    resolve,
    set_replication_devices,
    shutdown,
    world_size,
)

# Importing `typing` for its flag would take longer than all the rest.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pjrt_bridge._exchanges.calls import all_gather, barrier, broadcast
    from pjrt_bridge._launcher.api.group import Group
    from pjrt_bridge._launcher.api.launch import Launch
    from pjrt_bridge._launcher.api.pool import DevicePool
    from pjrt_bridge._launcher.api.spawn import spawn, start
    from pjrt_bridge._launcher.system.identity import restart_count, state
    from pjrt_bridge.native import (
        Accelerator,
        Availability,
        Chip,
        DeadlineExceededError,
        Error,
        FailedPreconditionError,
        InvalidArgumentError,
        KeyValueStore,
        NotFoundError,
        Placement,
        Selection,
        StatusCode,
        UnavailableError,
        WorkerError,
    )
else:
    _HOMES = {
        "DevicePool": "_launcher.api.pool",
        "Group": "_launcher.api.group",
        "Launch": "_launcher.api.launch",
        "all_gather": "_exchanges.calls",
        "barrier": "_exchanges.calls",
        "broadcast": "_exchanges.calls",
        "restart_count": "_launcher.system.identity",
        "spawn": "_launcher.api.spawn",
        "start": "_launcher.api.spawn",
        "state": "_launcher.system.identity",
    }

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            import importlib

            home = importlib.import_module(f"{__name__}.{_HOMES[name]}")
            return globals().setdefault(name, getattr(home, name))
        if name in __all__:
            return getattr(native, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted(__all__)


def load_ipython_extension(shell: object) -> None:
    """For `%load_ext pjrt_bridge`, which adds `%%ranks`."""
    from pjrt_bridge._notebook.magic import register

    register(shell)


__all__ = [
    "Accelerator",
    "Availability",
    "Buffer",
    "Chip",
    "Client",
    "DeadlineExceededError",
    "Device",
    "DevicePool",
    "Error",
    "Executable",
    "FailedPreconditionError",
    "Group",
    "InvalidArgumentError",
    "KeyValueStore",
    "Launch",
    "NotFoundError",
    "Placement",
    "Selection",
    "StatusCode",
    "UnavailableError",
    "WorkerError",
    "__version__",
    "all_gather",
    "barrier",
    "broadcast",
    "device",
    "device_type",
    "devices",
    "discover",
    "global_ordinal",
    "host_index",
    "init",
    "is_initialized",
    "is_master",
    "local_ordinal",
    "local_process_count",
    "native",
    "placement",
    "process_count",
    "process_index",
    "register_accelerator",
    "replication_device_count",
    "replication_devices",
    "resolve",
    "restart_count",
    "set_replication_devices",
    "shutdown",
    "spawn",
    "start",
    "state",
    "world_size",
]

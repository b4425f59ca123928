"""One JAX program over the processes of a job. Tested with JAX 0.10.

JAX owns the devices in these processes, and ranks in exchanges there are process indices.
"""

import atexit
import contextlib
import io
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import jax
import jax.extend.backend
import numpy as np
from jax.experimental import multihost_utils

import pjrt_bridge as pb
from pjrt_bridge import native
from pjrt_bridge._exchanges import stores
from pjrt_bridge._frameworks.framework import required
from pjrt_bridge._frameworks.torch import job_store
from pjrt_bridge._launcher.control import ports
from pjrt_bridge._launcher.control.planning import is_free, warn
from pjrt_bridge._launcher.system import variables

__all__ = ["initialize", "spawn"]

_set_up_in: int | None = None  # The pid in which `initialize` has succeeded.


def spawn(
    fn: Callable[..., Any], args: Sequence[Any] = (), nprocs: int | None = None, **options: Any
) -> list[Any]:
    """Calls `fn(process_index, *args)` once per process, after `initialize()`.

    Returns this host's results in process order, with JAX's arrays as NumPy's. `options` are those
    of `pjrt_bridge.spawn`. Given `nprocs`, the processes share out the selected devices.
    """
    if not callable(fn):
        return pb.spawn(fn, args, nprocs, **options)  # For its error.
    accelerator = options.get("accelerator", "auto")
    cpu_devices = None
    if not native._joins():
        options["devices_per_process"] = _share(nprocs, options)
    elif pb.resolve(accelerator).accelerator == "cpu":  # No launcher deals these: JAX makes them.
        cpu_devices = _share(pb.local_process_count(), options)
        options |= {"devices": "auto", "devices_per_process": None}
    outcomes = pb.spawn(_Process(fn, cpu_devices, os.getpid()), args, nprocs, **options)
    return [result for outcome in outcomes for result in outcome]


def _share(process_count: object, options: dict[str, Any]) -> int | None:
    """The devices of each process, or None for the accelerator's usual number."""
    stated: int | None = options.get("devices_per_process")
    if stated is not None or not isinstance(process_count, int) or process_count < 1:
        return stated
    if is_free(options.get("devices")):  # That takes the usual number for each process.
        return None
    chosen = pb.resolve(options.get("accelerator", "auto"), options.get("devices", "auto"))
    share, left_over = divmod(len(chosen.devices), process_count)
    return share if share > chosen.devices_per_process and not left_over else None


def initialize() -> None:
    """Sets up `jax.distributed` for this process's place in its job, and its share of the devices.

    Call it before JAX first computes. JAX then computes on the job's accelerator, or raises.
    It is safe to repeat, and starts no service in a job of one.
    """
    _initialize(None)


def _initialize(cpu_devices: int | None) -> None:
    global _set_up_in
    if _set_up_in == os.getpid():
        return
    accelerator, devices, environment = native._own_devices()
    native._cede_devices("JAX", "Call jax.local_devices() in its place.")
    native._exchange_by_process()
    variables.apply_changes(os.environ, environment)
    try:
        _choose_devices(accelerator, devices, cpu_devices)
        if pb.process_count() > 1 and not jax.distributed.is_initialized():
            _connect(devices)
    except RuntimeError as error:
        if isinstance(error, pb.Error) or "before" not in str(error):
            raise
        raise _too_late(str(error)) from error
    _set_up_in = os.getpid()


def _too_late(detail: str) -> pb.Error:
    return pb.FailedPreconditionError(
        f"JAX has made its backend already, so it cannot join the job: {detail}",
        "Call initialize() first. With spawn, make no JAX array while the script is being "
        "imported, and pass NumPy arrays as arguments.",
    )


def _choose_devices(accelerator: str, devices: list[int], cpu_devices: int | None) -> None:
    platform = _platform_for(accelerator)
    if not _may_compute_on(platform):
        raise _too_late(f"it computes on {jax.default_backend()}, and the job on {accelerator}.")
    # Callbacks need the CPU's platform too.
    jax.config.update("jax_platforms", "cpu" if platform == "cpu" else f"{platform},cpu")
    # JAX passes over "cuda" in that list if it sees no node, but not if it is also named here.
    _set_if_known("jax_platform_name", platform)
    if platform != "cpu":
        _set_if_known(f"jax_{platform}_visible_devices", ",".join(map(str, devices)))
    # A share of one is also the default, so it leaves the count to JAX's own settings.
    elif (count := cpu_devices or len(devices)) > 1:
        jax.config.update("jax_num_cpu_devices", count)


def _set_if_known(option: str, value: str) -> None:
    if option in jax.config.values:
        jax.config.update(option, value)


def _platform_for(accelerator: str) -> str:
    """JAX's name for it. Warns if the user's own setting says another."""
    stated = (jax.config.jax_platforms or "").replace(",", " ").lower().split()
    # Only the user knows what JAX calls an accelerator that is not built in.
    users = next((name for name in stated if name != "cpu"), None)
    platform = native._profile(accelerator).jax_platform or users or accelerator
    if stated and platform != "cpu" and not {platform, "gpu"} & {*stated}:
        warn(
            f"Ignoring JAX_PLATFORMS={','.join(stated)}, since this job runs on {accelerator}. To "
            'compute on the CPU, launch with accelerator="cpu" or set PJRT_DEVICE=CPU.'
        )
    return platform


def _may_compute_on(platform: str) -> bool:
    """Whether JAX has yet to make its backends, or has made that one its default."""
    if not required(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized")():
        return True
    return bool(jax.extend.backend.backends().get(platform) is jax.extend.backend.get_backend())


@contextlib.contextmanager
def _explaining_a_missing_backend() -> Iterator[None]:
    """JAX's own advice is to let it choose a platform, which is the failure that we prevent."""
    try:
        yield
    except RuntimeError as error:
        if not re.match("(Unable to initialize|Unknown) backend", str(error)):
            raise
        accelerator = native._own_device()[0]
        raise pb.FailedPreconditionError(
            f"This job runs on {accelerator}, and JAX lacks a backend. "
            + str(error).partition(" (set JAX_PLATFORMS")[0],
            f"Install JAX together with its plugin for {accelerator}, and run `pjrt-bridge doctor "
            f'--accelerator {accelerator}`. For the CPU, launch with accelerator="cpu".',
        ) from error


def _connect(devices: list[int]) -> None:
    meeting_place = native._rendezvous()
    host, port = meeting_place["MASTER_ADDR"], int(meeting_place["MASTER_PORT"])
    with contextlib.ExitStack() as stack:
        if _can_name_a_port():
            is_first = pb.process_index() == 0
            port = pb.broadcast(stack.enter_context(ports.reserve()) if is_first else None)
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        jax.distributed.initialize(
            address,
            pb.process_count(),
            pb.process_index(),
            devices,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address if host in ("127.0.0.1", "::1") else None,
        )
    # JAX's own handler does not run if a template imported it.
    atexit.register(jax.distributed.shutdown)


def _can_name_a_port() -> bool:
    """Whether the job has a store without JAX's, and so can leave MASTER_PORT to torch.

    Importing torch for that is worth it only where hosts have counted their own workers, since
    the store then checks that they agree.
    """
    if not native._needs_store() or job_store.has_port():
        return True
    return pb.placement().source == "pjrt-bridge" and stores.torch_is_installed()


class _Process:
    """The launch calls it once per device. Only a process's first call runs `fn`."""

    def __init__(self, fn: Callable[..., Any], cpu_devices: int | None, caller_pid: int) -> None:
        self.fn, self._cpu_devices, self._caller_pid = fn, cpu_devices, caller_pid

    def __repr__(self) -> str:
        return getattr(self.fn, "__qualname__", repr(self.fn))

    def __call__(self, ordinal: int, *args: Any) -> list[Any]:
        if pb.local_ordinal() % pb.placement().devices_per_process != 0:
            return []
        _initialize(self._cpu_devices)
        with _explaining_a_missing_backend():
            result = _as_numpy(self.fn(pb.process_index(), *args))
        if os.getpid() != self._caller_pid:  # In a join, the caller may go on to use JAX.
            jax.distributed.shutdown()
        return [result]


def _as_numpy(result: Any) -> Any:
    """A copy with NumPy's arrays in place of JAX's, wherever they are. It waits for every process,
    because an array that is sharded across them has to be gathered by all.
    """
    arrays: list[Any] = []

    class Taking(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, jax.Array):
                return None
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            arrays.append(jax.random.key_data(value) if is_key else value)
            return len(arrays) - 1

    class Giving(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return arrays[index]

    file = io.BytesIO()
    try:
        Taking(file).dump(result)
    except Exception:  # The launch will explain, unless it is a join and pickles nothing.
        arrays.clear()
    _gather(arrays)
    return Giving(io.BytesIO(file.getvalue())).load() if arrays else result


def _gather(arrays: list[Any]) -> None:
    def is_spread(array: Any) -> bool:
        return not (array.is_fully_addressable or array.is_fully_replicated)

    spread = [(array.shape, str(array.dtype)) for array in arrays if is_spread(array)]
    everyones = pb.all_gather(spread, timeout=None)
    if any(other != spread for other in everyones):
        raise pb.InvalidArgumentError(
            "The processes returned different arrays that are sharded across them. By process: "
            f"{everyones}.",
            "Return the same ones from every process, or gather them with "
            "jax.experimental.multihost_utils.process_allgather first.",
        )
    arrays[:] = [
        np.array(
            multihost_utils.process_allgather(array, tiled=True) if is_spread(array) else array
        )
        for array in arrays
    ]

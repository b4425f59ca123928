"""A pool of devices, each lent to one trial at a time."""

import concurrent.futures
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from pjrt_bridge import native
from pjrt_bridge._launcher.api import spawn
from pjrt_bridge._launcher.api.lending import Lender
from pjrt_bridge._launcher.api.snapshot import snapshot
from pjrt_bridge._launcher.api.tracebacks import without_our_frames
from pjrt_bridge._launcher.api.trial_queue import QueuedTrial, TrialQueue
from pjrt_bridge._launcher.control.settings import Preload, Settings, whole_number
from pjrt_bridge._launcher.wire import main_module
from pjrt_bridge._launcher.wire.trial import Trial

if TYPE_CHECKING:
    from pjrt_bridge.native import _Devices

P = ParamSpec("P")
T = TypeVar("T")


class DevicePool(concurrent.futures.Executor):
    """Runs each trial in a new process that sees only its own devices. Trials start in order.

    The options are `spawn`'s, and apply to each trial. With `devices="free"`, each takes devices
    that nothing else on the host is using.
    """

    __module__ = "pjrt_bridge"

    @without_our_frames
    def __init__(
        self,
        accelerator: str = "auto",
        devices: "_Devices" = "auto",
        *,
        timeout: float | None = None,
        grace_period: float = 5.0,
        env: Mapping[str, str | None] | None = None,
        log_dir: str | os.PathLike[str] | None = None,
        tag_output: bool = False,
        preload: Preload = None,
        max_restarts: int = 0,
        numa_binding: str | None = None,
        stall_timeout: float | None = None,
    ) -> None:
        options = {k: v for k, v in locals().items() if k not in ("self", "accelerator", "devices")}
        main_module.refuse_launch_during_import()
        main_module.locate()
        spawn.check_is_alone("DevicePool", native._joins(), native.placement().host_count)
        settings = Settings.checked(**options)
        self._lender = Lender(accelerator, devices, settings)
        self._queue = TrialQueue(self._lender, settings)
        weakref.finalize(self, self._queue.close_soon).atexit = False

    @without_our_frames
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Calls `fn(*args, **kwargs)` on one device. The future raises its own exception, or
        `WorkerError` if its process dies.

        The environment, and small containers and plain objects among the arguments, are copied
        now. All other objects are copied when the trial starts.
        """
        spawn.check_call(fn, args)
        given, named = snapshot((args, kwargs))
        return self._queue.add(QueuedTrial(Trial(fn, named), given, 1))

    @without_our_frames
    def spawn(
        self, fn: Callable[..., T], args: Sequence[Any] = (), nprocs: int = 2
    ) -> Future[list[T]]:
        """A future of what `pjrt_bridge.spawn` returns or raises, with `nprocs` workers."""
        spawn.check_call(fn, args)
        count = whole_number("nprocs", nprocs, least=1)
        self._lender.check_fits(count)
        return self._queue.add(QueuedTrial(fn, snapshot(tuple(args)), count))

    @without_our_frames
    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """As any executor's. Ctrl-C during the wait ends every trial."""
        if cancel_futures:
            self._queue.cancel_waiting()
        self._queue.close() if wait else self._queue.close_soon()

    @without_our_frames
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt) or (
            isinstance(error, SystemExit) and error.code not in (None, 0)
        ):
            self._queue.stop(error)
        self._queue.close()

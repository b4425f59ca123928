"""Workers that last."""

import contextlib
import itertools
import operator
import os
import pickle
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from pjrt_bridge import _frameworks
from pjrt_bridge._errors import InvalidArgumentError, system_errors
from pjrt_bridge._launcher.api import spawn
from pjrt_bridge._launcher.api.call_queue import CallQueue, QueuedCall
from pjrt_bridge._launcher.api.copied_globals import CopiedGlobals
from pjrt_bridge._launcher.api.tracebacks import without_our_frames
from pjrt_bridge._launcher.control import planning
from pjrt_bridge._launcher.control.settings import Preload, Settings, seconds
from pjrt_bridge._launcher.control.setup import absolute_sys_path
from pjrt_bridge._launcher.control.surroundings import Changes
from pjrt_bridge._launcher.system import imports
from pjrt_bridge._launcher.wire import calls, main_module, pickling
from pjrt_bridge._launcher.wire.messages import LastingJob
from pjrt_bridge._launcher.wire.parcel import Parcel

if TYPE_CHECKING:
    from pjrt_bridge.native import _Devices

T = TypeVar("T")
Ranks = Iterable[int] | int | str | None


class Group:
    """Workers that stay, with their `state()`, from one call to the next.

    The options are `spawn`'s. Any thread may use it, and calls run in the order in which they were
    made. An exception, a timeout or Ctrl-C ends a call on every rank and keeps the workers. They
    end with `close`, the `with` block, this object or the program, or when one of them dies.
    """

    __module__ = "pjrt_bridge"

    @without_our_frames
    def __init__(
        self,
        nprocs: int | None = None,
        *,
        accelerator: str = "auto",
        devices: "_Devices" = "auto",
        devices_per_process: int | None = None,
        grace_period: float = 5.0,
        env: Mapping[str, str | None] | None = None,
        log_dir: str | os.PathLike[str] | None = None,
        tag_output: bool = False,
        preload: Preload = None,
        numa_binding: str | None = None,
        stall_timeout: float | None = None,
    ) -> None:
        main_module.refuse_launch_during_import()
        settings = Settings.checked(
            grace_period=grace_period,
            env=env,
            log_dir=log_dir,
            tag_output=tag_output,
            preload=preload,
            numa_binding=numa_binding,
            stall_timeout=stall_timeout,
        )
        request = planning.Request(
            "spawn", accelerator, devices, nprocs, devices_per_process, settings
        )
        plan = request.plan()
        spawn.check_is_alone("Group", plan.joins, plan.host_count)
        assignment = spawn.assign(len, _libraries_so_far(), plan, settings, LastingJob)
        assignment.request = request
        self._accelerator = plan.selection.accelerator
        with system_errors("start the group"):
            self._queue = CallQueue(assignment)
        self._changes = Changes(self._queue.output)
        self._by_name: weakref.WeakSet[object] = weakref.WeakSet()  # Functions that workers have.
        self._copied_globals = CopiedGlobals()
        self._queue.open()
        self._ranks = range(len(assignment.plan.selection.devices))
        weakref.finalize(self, self._queue.close_soon).atexit = False

    @without_our_frames
    def run(
        self,
        fn: Callable[..., T],
        args: Sequence[Any] = (),
        *,
        ranks: Ranks = None,
        timeout: float | None = None,
    ) -> list[T]:
        """Calls `fn(ordinal, *args)` on each of `ranks`, by default all, and returns the results
        in ordinal order. `timeout` counts from the call's start, after any earlier ones.

        Raises:
            WorkerError: For the failure that came first.
            DeadlineExceededError: If `timeout` passed.
            FailedPreconditionError: If the group has ended, with the reason.
        """
        return self._queue.run(self._prepare(fn, args, ranks, timeout))

    @without_our_frames
    def submit(
        self,
        fn: Callable[..., T],
        args: Sequence[Any] = (),
        *,
        ranks: Ranks = None,
        timeout: float | None = None,
    ) -> Future[list[T]]:
        """As `run`, but returns at once. The arguments are copied now."""
        return self._queue.submit(self._prepare(fn, args, ranks, timeout))

    def pids(self) -> list[int]:
        """The workers, in order."""
        return self._queue.pids()

    def stacks(self) -> str:
        """Where each worker is now. A call goes on."""
        return self._queue.stacks()

    @without_our_frames
    def close(self) -> None:
        """Waits for the calls that have been made, and for the workers to end. Safe to repeat.

        Raises a worker's death, if no call has.
        """
        self._queue.close()

    def __enter__(self) -> "Group":
        return self

    @without_our_frames
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._queue.close(error)

    def __repr__(self) -> str:
        return f"<pjrt_bridge.Group of {len(self._ranks)} on {self._accelerator}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Group stays in the process that made it")

    def _prepare(self, fn: Any, args: Any, ranks: Ranks, timeout: float | None) -> QueuedCall:
        chosen = self._ranks if ranks is None else _parse_ranks(ranks, len(self._ranks))
        limit = None if timeout is None else seconds("timeout", timeout, allow_zero=False)
        return QueuedCall(self._pack(fn, args), chosen, limit, self._changes.now())

    def _pack(self, fn: Any, args: Any) -> Parcel | tuple[bytes]:
        is_function = type(fn) is types.FunctionType
        is_plain = is_function and type(args) is tuple and calls.is_plain(args, 2)
        if is_plain and fn in self._by_name:
            try:
                return calls.plain_call(fn, args)
            except pickle.PicklingError:  # Another function has taken its name.
                pass
        spawn.check_call(fn, args)
        parcel = pickling.pack_call(fn, args, planning.warn)
        if parcel.codes:
            self._copied_globals.check(fn)
        elif is_function:
            self._by_name.add(fn)
        return parcel


def _libraries_so_far() -> list[types.ModuleType]:
    """Those that the code which makes the group has imported, in order, up to the last that can be
    preloaded. Workers begin with them, as they begin with a script's.
    """
    namespace = next((frame.f_globals for _, frame in imports.callers()), {})
    path, modules = imports.SearchPath(absolute_sys_path()), []
    for value in [*namespace.values()]:
        is_module = issubclass(type(value), types.ModuleType)
        is_definition = issubclass(type(value), (type, types.FunctionType))
        name = str(value.__name__ if is_module else value.__module__ if is_definition else "")
        package = imports.package_of(name)
        is_wanted = is_module or package in _frameworks.VOUCHED
        is_library = is_wanted and not imports.is_standard(name) and path.is_library(package)
        if is_library and (module := sys.modules.get(name)):
            modules.append(module)
    while modules and imports.package_of(modules[-1].__name__) not in _frameworks.VOUCHED:
        modules.pop()
    return modules


def _parse_ranks(ranks: object, count: int) -> list[int]:
    """As text they may be "0, 2" or "0-3"."""
    chosen: list[Any] = [None]
    if isinstance(ranks, str):
        text = re.sub(r"\s*-\s*", "-", ranks.strip("[]() \n")).replace(",", " ")
        runs = [re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", word) for word in text.split()]
        chosen = [n for run in runs for n in _span(run)]
    elif not isinstance(ranks, bool):
        with contextlib.suppress(TypeError):
            given: Any = ranks if isinstance(ranks, Iterable) else [ranks]
            chosen = [*map(operator.index, itertools.islice(given, count + 1))]
    if chosen and all(rank in range(count) for rank in chosen) and len({*chosen}) == len(chosen):
        return sorted(chosen)
    raise InvalidArgumentError(
        f"Cannot use ranks={ranks!r}.",
        f"Name one or more of the ranks from 0 to {count - 1}, each once, such as [0].",
    )


def _span(run: re.Match[str] | None) -> Iterable[int | None]:
    return (run and range(int(run[1]), int(run[2] or run[1]) + 1)) or [None]

"""`torch.multiprocessing`, with our launcher behind `spawn` and `start_processes`.

    from pjrt_bridge.integrations import torch_multiprocessing as mp

It keeps torch's rules, and uses torch's own context and exception classes to do so.
"""

import multiprocessing
import multiprocessing.connection
import os
import pickle
import secrets
import signal
import sys
import tempfile
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch.multiprocessing

from pjrt_bridge import native
from pjrt_bridge._errors import system_errors
from pjrt_bridge._launcher.api import spawn as launching
from pjrt_bridge._launcher.api.attempts import Attempts
from pjrt_bridge._launcher.api.launch import Launch
from pjrt_bridge._launcher.control.planning import plain_plan
from pjrt_bridge._launcher.control.settings import Settings
from pjrt_bridge._launcher.system import family
from pjrt_bridge._launcher.wire.messages import PlainJob

__all__ = [*torch.multiprocessing.__all__]


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # Such as __path__, which would make this a package.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(torch.multiprocessing, name)


def __dir__() -> list[str]:
    return dir(torch.multiprocessing)


def spawn(
    fn: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> Any:
    """Calls `fn(index, *args)` in each of `nprocs` processes, as torch's `spawn` does."""
    if start_method != "spawn":
        message = f"spawn ignores start_method={start_method!r}. For that, use start_processes."
        warnings.warn(message, FutureWarning, stacklevel=2)
    return start_processes(fn, args, nprocs, join, daemon)


def start_processes(
    fn: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> Any:
    """As torch's: returns None, or with `join=False` a `ProcessContext`. "fork" goes to torch."""
    if start_method not in ("spawn", "forkserver") or nprocs < 1:
        torchs_own: Any = torch.multiprocessing.start_processes
        return torchs_own(fn, args, nprocs, join, daemon, start_method)
    args = tuple(args)
    launching.check_call(fn, args)
    children = family.plan(nprocs, start_method, daemon)
    with system_errors("start the processes"):
        processes = [_Process(name, daemon) for name, _ in children.members]
    child = _Child(fn, nprocs, start_method)
    plan = plain_plan(nprocs)
    plan.unsafe_imports.extend(native._unsafe_imports())
    assignment = launching.assign(child, args, plan, Settings(), PlainJob, children)
    assignment.on_exit = lambda index, exit_code: processes[index].note_exit(exit_code)
    attempts = Attempts(assignment)
    launch = Launch[None](attempts, daemon)
    try:
        pids = launch._begin().pids()
        if len(pids) < nprocs:
            launch.results()  # Raises why.
        for index, process in enumerate(processes):
            process.adopt(pids[index], index, attempts, launch, processes)
        context: Any = torch.multiprocessing.ProcessContext(processes, child.error_files)  # type: ignore[no-untyped-call]
        while join and not context.join():
            pass
    except BaseException as error:
        launch._stop_after(error)
        raise
    return None if join else context


class _Process:
    """What torch's context, and its users, need of a `multiprocessing.Process`."""

    pid: int

    def __init__(self, name: str, daemon: bool) -> None:
        self.name = name
        self.daemon = daemon
        self.exitcode: int | None = None
        self.sentinel = os.eventfd(0)
        weakref.finalize(self, os.close, self.sentinel).atexit = False

    def adopt(
        self,
        pid: int,
        index: int,
        attempts: Attempts,
        launch: Launch[None],
        peers: list["_Process"],
    ) -> None:
        self.pid = self.ident = pid
        self._index, self._requests, self._launch = index, attempts.requests, launch
        self._peers = peers

    def note_exit(self, exit_code: int) -> None:
        self.exitcode = exit_code
        os.eventfd_write(self.sentinel, 1)

    def is_alive(self) -> bool:
        return self.exitcode is None

    def join(self, timeout: float | None = None) -> None:
        multiprocessing.connection.wait([self.sentinel], timeout)
        if not any(peer.is_alive() for peer in self._peers):
            self._launch.wait()  # For what they left running.

    def terminate(self) -> None:
        self._requests.ask_to_signal(signal.SIGTERM, self._index)

    def kill(self) -> None:
        self._requests.ask_to_signal(signal.SIGKILL, self._index)

    def close(self) -> None:
        if self.is_alive():
            raise ValueError("Cannot close a process while it is still running.")


class _Child:
    """Runs the function as a child of multiprocessing, and leaves its error where torch looks."""

    def __init__(self, fn: Callable[..., object], count: int, start_method: str) -> None:
        self.fn = fn
        stem = os.path.join(tempfile.gettempdir(), f"pytorch-errorfile-{secrets.token_hex(8)}")
        self.error_files = [f"{stem}-{index}.pickle" for index in range(count)]
        self._start_method = start_method

    def __call__(self, index: int, *args: object) -> None:
        multiprocessing.set_start_method(self._start_method, force=True)
        try:
            self.fn(index, *args)
        except KeyboardInterrupt:
            return
        except Exception:
            with open(self.error_files[index], "xb") as file:
                pickle.dump(traceback.format_exc(), file)
            sys.exit(1)

"""The template process: a fresh interpreter that imports heavy libraries once, then forks a keeper
for each launch. It runs no user code and touches no driver, so nothing is wrong in its forks.
"""

import contextlib
import gc
import importlib
import os
import select
import shutil
import stat
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from pjrt_bridge import native
from pjrt_bridge._frameworks import thread_pools
from pjrt_bridge._launcher import processes
from pjrt_bridge._launcher.caller.settings import idle_seconds
from pjrt_bridge._launcher.template import exit_handlers, job_signals, keeper
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.messages import (
    Accepted,
    Broken,
    LaunchDescriptors,
    LaunchOrder,
    Refused,
    TemplateOrder,
)
from pjrt_bridge._launcher.worker import inheritance, leaving


def main() -> None:
    """Serves the caller on standard input until it hangs up, dies or leaves this process idle."""
    caller = Channel(os.dup(0))
    _silence(0)
    job_signals.ignore()
    processes.set_title("template")
    order, _ = caller.receive()
    if isinstance(order, TemplateOrder):
        # The thread that started this process waits for the imports, however long they hang.
        processes.die_with_parent(order.caller_pid)
        processes.adopt_orphans()
        refusal = _preload(order)
        processes.outlive_parent()
        leaving.flush_streams()
        _silence(1, 2)  # The caller reads them only until now.
        if refusal:
            caller.send(refusal)
        else:
            _Template(caller, order).serve()
    exit_handlers.run()
    processes.end_descendants()
    os._exit(0)


def _silence(*descriptors: int) -> None:
    with open(os.devnull, "r+b") as nothing:
        for descriptor in descriptors:
            os.dup2(nothing.fileno(), descriptor)


def _preload(order: TemplateOrder) -> Refused | None:
    gc.disable()  # Collecting slows the imports, and in a fork it would copy every page it reads.
    inherited_files = _files_being_written()
    with exit_handlers.withheld():
        refusal = _import(order.preloads) or _check_forkable(order)
    if not refusal and (files := _files_being_written() - inherited_files):
        # Forks would share its position, and each would write out the template's buffer.
        return Refused(f"{min(files)} was left open for writing")
    if order.preloads and not refusal:
        thread_pools.find()
    inheritance.seal()
    return refusal


def _files_being_written() -> set[str]:
    files = set()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if link.lstat().st_mode & stat.S_IWUSR and link.is_file():
                files.add(os.readlink(link))
    return files


def _import(modules: tuple[str, ...]) -> Refused | None:
    for module in modules:
        try:
            importlib.import_module(module)
        except BaseException as error:
            absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(
                f"{error.name}."
            )
            return Refused(f"importing {module} raised {error!r}", module if absent else None)
    return None


def _check_forkable(order: TemplateOrder) -> Refused | None:
    if not order.preloads:
        return None
    if len(os.listdir("/proc/self/task")) > 1:
        return Refused("a thread was started")
    if driver := native._open_driver():
        return Refused(f"{driver} was opened")
    if imported := [name for name in order.forbidden if name in sys.modules]:
        return Refused(f"{imported[0]} was imported, which each worker must do for itself")
    return None


def _stamps(files: list[str]) -> list[tuple[int, int] | None]:
    stamps: list[tuple[int, int] | None] = []
    for file in files:
        try:
            status = os.stat(file)
            stamps.append((status.st_mtime_ns, status.st_size))
        except OSError:
            stamps.append(None)
    return stamps


@dataclass
class _Running:
    control: Channel  # Kept open, so that the caller sees its end only when all is cleaned up.
    directory: Path


class _Template:
    def __init__(self, caller: Channel, order: TemplateOrder) -> None:
        self._caller = caller
        self._order = order
        self._running: dict[int, _Running] = {}
        files = (
            getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]
        )
        self._files = [file for file in files if isinstance(file, str)]
        self._stamps = _stamps(self._files)
        job_signals.ignore()  # A preload may have set handlers.
        self._children = processes.ChildWatch()

    def serve(self) -> None:
        self._caller.send(Accepted())
        serving = True
        idle_at = time.monotonic() + max(idle_seconds(os.environ), keeper.POLL_SECONDS * 20)
        while serving or self._running:
            sources = [self._children.fileno(), *([self._caller.fileno()] if serving else [])]
            ready, _, _ = select.select(sources, [], [], keeper.POLL_SECONDS)
            if self._caller.fileno() in ready:
                serving = self._take_request()
            if self._running:
                idle_at = time.monotonic() + idle_seconds(os.environ)
            self._clean_up_after_keepers()
            caller_gone = os.getppid() != self._order.caller_pid
            if caller_gone or (not self._running and time.monotonic() >= idle_at):
                serving = False
            if not serving:
                self._caller.close()

    def _take_request(self) -> bool:
        """Returns whether to go on serving. A caller that gets no answer starts a new template."""
        launch, descriptors = self._caller.receive()
        try:
            if not isinstance(launch, LaunchOrder) or _stamps(self._files) != self._stamps:
                return False
            if refusal := _check_forkable(self._order):
                self._caller.send(refusal)
                return False
            self._caller.send(Accepted())
            self._fork_keeper(launch, descriptors)
            descriptors = descriptors[1:]
            return True
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _fork_keeper(self, launch: LaunchOrder, descriptors: list[int]) -> None:
        count = len(LaunchDescriptors._fields)
        given = LaunchDescriptors(*descriptors[:count])
        control = Channel(given.control)

        def become_keeper() -> None:
            self._children.close()
            self._caller.close()
            for other in self._running.values():
                other.control.close()
            keeper.Keeper(launch, control, given, descriptors[count:]).run(self._order.caller_pid)

        try:
            self._running[processes.fork(become_keeper)] = _Running(control, launch.directory)
        except OSError as error:
            control.send(Broken(str(error)))
            control.close()

    def _clean_up_after_keepers(self) -> None:
        for pid, exit_code in self._children.reap().items():
            if (launch := self._running.pop(pid, None)) is None:
                continue
            if exit_code != 0:  # Its workers died with it, and their descendants are now ours.
                processes.end_descendants(spared=self._running)
                shutil.rmtree(launch.directory, ignore_errors=True)
            with contextlib.closing(launch.control):
                launch.control.hang_up()

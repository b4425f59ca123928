"""A worker, from its fork to its exit."""

import faulthandler
import functools
import gc
import multiprocessing
import os
import pickle
import runpy
import sys
import threading
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from pjrt_bridge import _frameworks, native
from pjrt_bridge._launcher import processes
from pjrt_bridge._launcher.wire import main_module, pickling
from pjrt_bridge._launcher.wire.channel import Channel, memory_file, read_and_close
from pjrt_bridge._launcher.wire.messages import (
    STACK_SIGNAL,
    Debugging,
    FunctionJob,
    Job,
    ProgramJob,
    Raised,
    Returned,
    ScriptJob,
    stack_file,
)
from pjrt_bridge._launcher.worker import leaving


@dataclass
class Order:
    job: Job
    local_rank: int
    directory: Path
    sys_path: list[str]
    reports: int
    terminal: tuple[int, int]  # The caller's standard input and output.
    payloads: list[int]
    shared_streams: set[int]  # Which of descriptors 1 and 2 other workers write to as well.

    def set_inheritable(self, inheritable: bool) -> None:
        for descriptor in (self.reports, *self.terminal, *self.payloads):
            os.set_inheritable(descriptor, inheritable)


def start(order: Order, fresh: bool) -> NoReturn:
    """Becomes the worker. The environment, streams and directory are already its own."""
    if isinstance(order.job, ProgramJob):
        processes.execute_program(order.job.path, order.job.argv)
    if not fresh:
        gc.enable()
        _frameworks.after_fork()  # The `random` module reseeds itself.
        _Worker(order).run()
    file = memory_file()
    pickle.dump(order, file)
    file.flush()
    os.set_inheritable(file.fileno(), True)
    order.set_inheritable(True)
    processes.execute_program(
        sys.executable, processes.python_command(__name__, [*sys.path, str(file.fileno())])
    )


def main() -> NoReturn:
    """The entry of a fresh interpreter, whose last argument is the descriptor of its order."""
    order = pickle.loads(read_and_close(int(sys.path.pop())))
    order.set_inheritable(False)
    _Worker(order).run()


class _Worker:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._pid = os.getpid()
        self._reports = Channel(order.reports)

    def run(self) -> NoReturn:
        job = self._order.job
        self._guarded(self._prepare)
        if isinstance(job, FunctionJob):
            self._guarded(functools.partial(self._run_replicas, job))
        elif isinstance(job, ScriptJob):
            self._guarded(functools.partial(_run_script, job))
        leaving.leave(0)

    def _prepare(self) -> None:
        order = self._order
        stacks = os.open(stack_file(order.directory, order.local_rank), os.O_WRONLY | os.O_CREAT)
        faulthandler.enable(stacks)
        faulthandler.register(STACK_SIGNAL, stacks)
        native._enter_worker()
        sys.path[:] = order.sys_path
        sys.argv = order.job.argv
        _write_line_by_line(order.shared_streams)
        # A killed worker cannot remove multiprocessing's sockets, but the keeper can.
        multiprocessing.current_process()._config["tempdir"] = str(order.directory)  # type: ignore[attr-defined]
        _frameworks.apply_remedies()
        if not os.environ.get("PYTHONBREAKPOINT"):
            sys.breakpointhook = self._breakpoint

    def _breakpoint(self) -> None:
        from pjrt_bridge._launcher.worker.debugger import Debugger  # Imports pdb, which is slow.

        def announce(active: bool) -> None:
            self._reports.send(Debugging(self._order.local_rank, active))

        Debugger(self._order.terminal, self._order.directory, announce).set_trace(sys._getframe(1))

    def _run_replicas(self, job: FunctionJob) -> None:
        main_module.load(job.main_module)
        accelerators, call = self._order.payloads
        for accelerator in pickling.unpack_file(accelerators):
            native.register_accelerator(accelerator)
        # Each replica gets its own copy of the arguments, as it would in a process of its own.
        calls = [pickling.unpack_file(call) for _ in range(job.replica_count)]
        for descriptor in self._order.payloads:
            os.close(descriptor)

        def replica(index: int) -> None:
            native._bind_replica(index)
            fn, args = calls[index]
            result = fn(native.global_ordinal(), *args)
            self._leave_if_forked(0)
            with pickling.pack(result, {"the result": result}, on_cpu=True) as file:
                returned = Returned(self._order.local_rank, native.global_ordinal())
                self._reports.send(returned, [file.fileno()])

        others = [
            threading.Thread(
                target=self._guarded,
                args=[functools.partial(replica, index)],
                name=f"replica-{index}",
            )
            for index in range(1, job.replica_count)
        ]
        for thread in others:
            thread.start()
        replica(0)  # On the main thread, where it can set signal handlers.
        for thread in others:
            thread.join()

    def _guarded(self, work: Callable[[], None]) -> None:
        """Runs `work`. If it fails, reports that and ends the process, whatever the thread."""
        try:
            work()
        except BaseException as error:
            code = _exit_code(error)
            if os.getpid() != self._pid and not isinstance(error, SystemExit):
                traceback.print_exc()
            self._leave_if_forked(code)
            self._reports.send(self._describe(error))
            # sys.exit() may leave a checkpoint to a thread. Other replicas may never end.
            alone = native.placement().devices_per_process == 1
            leaving.leave(code, wait_for_threads=alone and isinstance(error, SystemExit))

    def _leave_if_forked(self, code: int) -> None:
        """A child that the user's code forked, and that came back here, is not the worker."""
        if os.getpid() != self._pid:
            leaving.flush_streams()
            os._exit(code)

    def _describe(self, error: BaseException) -> Raised:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        text = traceback.TracebackException(type(error), error, frames)
        summary = next(line for line in text.format_exception_only() if not line.startswith(" "))
        return Raised(
            self._order.local_rank,
            native.global_ordinal(),
            summary.splitlines()[0],
            "".join(text.format()),
            pickling.try_pickle(error),
            isinstance(error, SystemExit),
        )


def _write_line_by_line(shared_streams: set[int]) -> None:
    """So that a killed worker's lines are not lost, and no rank writes inside another's line."""
    for number, stream in ((1, sys.stdout), (2, sys.stderr)):
        # Under PYTHONUNBUFFERED, each argument of a print() would be a write of its own.
        write_through = False if number in shared_streams else None
        stream.reconfigure(line_buffering=True, write_through=write_through)  # type: ignore[union-attr]


def _run_script(job: ScriptJob) -> None:
    # It stays in place afterwards, for threads and exit handlers.
    script = sys.modules["__main__"] = sys.modules[main_module.WORKER_NAME] = types.ModuleType(
        "__main__"
    )
    try:
        if job.is_module:
            runpy._run_module_as_main(job.argv[0])  # type: ignore[attr-defined]
        else:
            script.__file__ = path = os.path.abspath(job.argv[0])
            exec(compile(Path(path).read_bytes(), path, "exec"), vars(script))
    except SystemExit as error:
        if _exit_code(error) != 0:
            raise


def _exit_code(error: BaseException) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
        return int(error.code or 0) & 0xFF
    return 1

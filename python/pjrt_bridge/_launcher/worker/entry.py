"""A worker, from its fork to its exit."""

import contextlib
import faulthandler
import functools
import multiprocessing
import os
import pickle
import runpy
import signal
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
from pjrt_bridge._launcher.worker import inheritance, leaving


@dataclass
class Order:
    job: Job
    local_rank: int
    directory: Path
    sys_path: list[str]
    patience: float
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
        worker = _Worker(order)
        inheritance.accept()
        _frameworks.after_fork()  # The `random` module reseeds itself.
        worker.run()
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
        self._original_hook = sys.excepthook
        self._failure_code: int | None = None

    def run(self) -> NoReturn:
        job = self._order.job
        with contextlib.suppress(leaving.Interrupted):
            self._guarded(self._work)
        if self._failure_code is None:
            leaving.leave(0)
        has_replicas = isinstance(job, FunctionJob) and job.replica_count > 1
        # Other replicas may never end, but sys.exit() may leave a checkpoint to a thread.
        is_patient = os.getpid() != self._pid or isinstance(sys.last_value, SystemExit)
        patience = 0 if has_replicas else None if is_patient else self._order.patience
        leaving.leave(self._failure_code, patience)

    def _work(self) -> None:
        self._prepare()
        job = self._order.job
        if isinstance(job, FunctionJob):
            self._run_replicas(job)
        elif isinstance(job, ScriptJob):
            _run_script(job)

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
            if os.getpid() != self._pid:
                return  # A child that the user's code forked is not the worker.
            with pickling.pack(result, {"the result": result}, on_cpu=True) as file:
                returned = Returned(self._order.local_rank, native.global_ordinal())
                self._reports.send(returned, [file.fileno()])

        def replica_on_thread(index: int) -> None:
            if not self._guarded(functools.partial(replica, index)):
                leaving.leave_from_thread(self._failure_code or 0)

        others = [
            threading.Thread(target=replica_on_thread, args=[index], name=f"replica-{index}")
            for index in range(1, job.replica_count)
        ]
        if others:
            leaving.allow_interruption()
        for thread in others:
            thread.start()
        replica(0)  # On the main thread, where it can set signal handlers.
        for thread in others:
            thread.join()

    def _guarded(self, work: Callable[[], None]) -> bool:
        """Returns whether `work` succeeded. If not, reports why."""
        try:
            work()
        except leaving.Interrupted:
            raise
        except BaseException as error:
            self._failure_code = _exit_code(error)
            # As Python does, so that the failed frames' variables last until the teardown.
            sys.last_type, sys.last_value = type(error), error
            sys.last_traceback = frames = _users_frames(error)
            is_worker = os.getpid() == self._pid
            if is_worker:
                self._reports.send(self._describe(error))
            has_hook = isinstance(self._order.job, ScriptJob) and (
                sys.excepthook is not self._original_hook
            )
            if not isinstance(error, SystemExit):
                if has_hook or not is_worker:
                    with contextlib.suppress(BaseException):
                        sys.excepthook(type(error), error.with_traceback(frames), frames)
            elif not is_worker and not isinstance(error.code or 0, int):
                print(error.code, file=sys.stderr)
            return False
        return True

    def _describe(self, error: BaseException) -> Raised:
        text = traceback.TracebackException(type(error), error, _users_frames(error))
        summary = next(line for line in text.format_exception_only() if not line.startswith(" "))
        return Raised(
            self._order.local_rank,
            native.global_ordinal(),
            summary.splitlines()[0],
            "".join(text.format()),
            pickling.try_pickle(error),
            isinstance(error, SystemExit),
        )


def _users_frames(error: BaseException) -> types.TracebackType | None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        frames = frames.tb_next
    return frames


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
    return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1

"""A worker, from its fork to its exit."""

import atexit
import contextlib
import functools
import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from pjrt_bridge import _frameworks, native
from pjrt_bridge._errors import Error
from pjrt_bridge._launcher.system import (
    cpython,
    directory,
    family,
    inheritance,
    job_signals,
    processes,
    signal_state,
    stacks,
    title,
    variables,
)
from pjrt_bridge._launcher.wire import main_module, messages, pickling
from pjrt_bridge._launcher.wire.arrival import Arrival
from pjrt_bridge._launcher.wire.channel import Channel, memory_file, read_and_close
from pjrt_bridge._launcher.wire.messages import (
    FunctionJob,
    ProgramJob,
    ScriptJob,
    WorkerOrder,
)
from pjrt_bridge._launcher.wire.parcel import Parcel
from pjrt_bridge._launcher.wire.steps import Bequest
from pjrt_bridge._launcher.worker import choices, failure, identity, leaving, script, streams


def start(order: WorkerOrder, pipes: dict[int, tuple[int, int]], bequest: Bequest) -> NoReturn:
    """Becomes the worker. `pipes` are for those of descriptors 1 and 2 that the caller reads."""
    _take_place(order, pipes)
    job = order.launch.job
    if isinstance(job, ProgramJob):
        signal_state.ignore_only(order.launch.signals.ignored)
        signal_state.block_only(order.launch.signals.blocked)
        processes.execute_program(job.path, job.argv)
    if not order.launch.fresh:
        worker = _Worker(order, bequest._replace(lessons=None) if order.local_rank else bequest)
        inheritance.accept()
        cpython.note_start()
        worker.run()
    file = memory_file()
    pickle.dump(order, file)
    file.flush()
    os.set_inheritable(file.fileno(), True)
    _set_inheritable(order, True)
    processes.execute_program(
        sys.executable, cpython.python_command(__name__, [*sys.path, str(file.fileno())])
    )


def _take_place(order: WorkerOrder, pipes: dict[int, tuple[int, int]]) -> None:
    """Gives this process the worker's streams, process group, signals and variables."""
    launch, given = order.launch, order.given
    is_reader = order.local_rank == 0 and not isinstance(launch.job, FunctionJob)
    if is_reader or os.isatty(given.stdin):  # A debugger opens the terminal on any rank.
        os.dup2(given.stdin, 0)
    for target, direct in ((1, given.stdout), (2, given.stderr)):
        os.dup2(pipes[target][1] if target in pipes else direct, target)
    for descriptor in (given.directory, given.stderr, *sum(pipes.values(), ())):
        os.close(descriptor)
    # A command leads its process group, as under a shell. A function does not, as under
    # multiprocessing, so that it may call setsid().
    if not isinstance(launch.job, FunctionJob):
        os.setpgid(0, 0)
    job_signals.restore(launch.signals)
    variables.apply_changes(
        os.environ, launch.shared_environment, launch.worker_environments[order.local_rank]
    )


def _set_inheritable(order: WorkerOrder, inheritable: bool) -> None:
    given = order.given
    kept = given.reports, given.tracker, given.stdin, given.stdout, order.stack_file
    for descriptor in (*kept, *order.payloads):
        os.set_inheritable(descriptor, inheritable)


def main() -> NoReturn:
    """The entry of a fresh interpreter, whose last argument is the descriptor of its order."""
    order = pickle.loads(read_and_close(int(sys.path.pop())))
    _set_inheritable(order, False)
    _Worker(order, Bequest([], 0, ([], []))).run()


class _Worker:
    """Holds nothing of the user's, since it is never freed."""

    def __init__(self, order: WorkerOrder, bequest: Bequest) -> None:
        self._order = order
        self._arrival = Arrival(bequest)
        assert not isinstance(order.launch.job, ProgramJob)
        self._job = order.launch.job
        self._is_plain = messages.is_plain(self._job)
        self._pid = os.getpid()
        self._reports = Channel(order.given.reports)
        self._original_hook = sys.excepthook
        self._exit_code = 0
        self._patience: float | None = None  # For its threads and children. See `leaving.leave`.

    def run(self) -> NoReturn:
        atexit.register(leaving.let_threads_settle)
        with contextlib.suppress(leaving.Interrupted):
            self._guarded(self._work)
        leaving.leave(self._exit_code, self._patience)

    def _work(self) -> None:
        self._prepare()
        signal_state.block_only(self._order.launch.signals.blocked)
        if isinstance(self._job, FunctionJob):
            self._run_replicas(self._load_calls(self._job))
        else:
            native._exchange_by_process()  # It runs once, however many devices it has.
            script.run(self._job, is_first=self._order.local_rank == 0)

    def _rank(self) -> int:
        return self._order.local_rank if self._is_plain else native.global_ordinal()

    def _prepare(self) -> None:
        launch = self._order.launch
        stacks.record_in(self._order.stack_file)
        # A plain job's variables are the caller's own, and need not describe any job.
        with contextlib.suppress(*[Error] * self._is_plain):
            native._enter_worker()
        title.begin_as(f"rank {self._rank()}", *self._job.argv)
        identity.announce_rank = self._announce_rank
        sys.path[:] = launch.sys_path
        sys.argv, sys.orig_argv = [*self._job.argv], [*self._job.command]
        if isinstance(self._job, FunctionJob):
            streams.empty_input()
        has_peers = len(launch.worker_environments) > 1
        streams.write_at_once({1, 2} - {*launch.relayed} if has_peers else set())
        # A killed worker cannot remove multiprocessing's sockets, but the keeper can.
        family.use_temporary_directory(directory.Lasting(launch.directory))
        self._arrival.begin()
        _frameworks.apply_remedies()
        if not os.environ.get("PYTHONBREAKPOINT"):
            sys.breakpointhook = self._breakpoint

    def _announce_rank(self, replica: int, ordinal: int) -> None:
        self._reports.send(messages.Numbered(self._order.local_rank, replica, ordinal))
        if replica == 0 and title.is_ours(self._pid):
            title.set_title(f"rank {ordinal}", *self._job.argv)

    def _breakpoint(self) -> None:
        from pjrt_bridge._launcher.worker.debugger import Debugger  # Imports pdb, which is slow.

        def announce(active: bool) -> None:
            self._reports.send(messages.Debugging(self._order.local_rank, active))

        turns = directory.Lasting(self._order.launch.directory)
        terminal = self._order.given.stdin, self._order.given.stdout
        Debugger(self._rank(), terminal, turns, announce).set_trace(sys._getframe(1))

    def _load_calls(self, job: FunctionJob) -> list[Any]:
        """Each replica gets its own copy of the arguments, as it would in a process of its own."""
        if job.replica_count > 1 and self._order.launch.pipes_by_replica:
            streams.separate_replicas(job.replica_count, self._hand_over_pipes)
        family.join(job.family, self._order.local_rank, self._order.given.tracker)
        parcel = Parcel(self._order.payloads)
        for prepare in job.preparations:
            prepare()
        with choices.held(job.choices):
            main_module.load(job.main_module)
            for accelerator in pickling.unpack(job.accelerators):
                native.register_accelerator(accelerator)
            calls = []
            for index in range(job.replica_count):
                if index:  # What is unpickled may go to the replica's own device.
                    native._bind_replica(index)
                calls.append(pickling.unpack_parcel(parcel, is_last=index == job.replica_count - 1))
            return calls

    def _hand_over_pipes(self, replica: int, pipes: list[int]) -> None:
        self._reports.send(messages.Opened(self._order.local_rank, replica), pipes)

    def _run_replicas(self, calls: list[Any]) -> None:
        def replica_on_thread(index: int) -> None:
            if not self._guarded(functools.partial(self._run_replica, index, *calls[index])):
                leaving.leave_from_thread(self._exit_code)

        others = [
            threading.Thread(target=replica_on_thread, args=[index], name=f"replica-{index}")
            for index in range(1, len(calls))
        ]
        if others:
            leaving.allow_interruption()
        for thread in others:
            thread.start()
        self._run_replica(0, *calls[0])  # On the main thread, where it can set signal handlers.
        for thread in others:
            thread.join()

    def _run_replica(self, index: int, fn: Callable[..., object], args: Any) -> None:
        if self._is_plain:
            fn(self._rank(), *args)
            return
        native._bind_replica(index)
        identity.replica.index = index
        result = fn(self._rank(), *args)
        if os.getpid() == self._pid:  # A child that the user's code forked is not the worker.
            with contextlib.closing(pickling.pack_result(result)) as parcel:
                returned = messages.Returned(self._order.local_rank, self._rank())
                self._reports.send(returned, parcel.descriptors)
            native._note_return()

    def _guarded(self, work: Callable[[], None]) -> bool:
        """Returns whether `work` returned."""
        try:
            work()
        except leaving.Interrupted:
            raise
        except BaseException as error:
            self._exit_code = failure.exit_code(error)
            failure.keep(error)
            if os.getpid() != self._pid or self._is_plain:
                failure.show(error)
            elif self._exit_code or isinstance(self._job, FunctionJob):
                self._report(error)
            return False
        return True

    def _report(self, error: BaseException) -> None:
        is_exit = isinstance(error, SystemExit)
        if isinstance(self._job, FunctionJob) and self._job.replica_count > 1:
            self._patience = 0  # The other replicas may never end.
        elif not is_exit:  # sys.exit() may leave a checkpoint to a thread.
            # SIGKILL comes one grace period after a failure, and two after Ctrl-C.
            periods = 2 if isinstance(error, KeyboardInterrupt) else 1
            self._patience = periods * self._order.launch.grace_period / 2
        self._reports.send(failure.describe(error, self._order.local_rank, self._rank()))
        has_own_hook = sys.excepthook is not self._original_hook
        if isinstance(self._job, ScriptJob) and has_own_hook and not is_exit:
            failure.show(error)

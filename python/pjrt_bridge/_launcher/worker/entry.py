"""From a fork of the keeper to a worker of the job's kind."""

import os
import pickle
import sys
from typing import Any, NoReturn

from pjrt_bridge._launcher.system import (
    cpython,
    inheritance,
    job_signals,
    processes,
    signal_state,
    variables,
)
from pjrt_bridge._launcher.wire.channel import memory_file, read_and_close
from pjrt_bridge._launcher.wire.messages import (
    FunctionJob,
    LastingJob,
    PlainJob,
    ProgramJob,
    ScriptJob,
    WorkerOrder,
)
from pjrt_bridge._launcher.wire.steps import Bequest
from pjrt_bridge._launcher.worker.base import Worker
from pjrt_bridge._launcher.worker.function import FunctionWorker, PlainWorker
from pjrt_bridge._launcher.worker.lasting import LastingWorker
from pjrt_bridge._launcher.worker.script import ScriptWorker

_KINDS: dict[type, type[Worker[Any]]] = {
    FunctionJob: FunctionWorker,
    LastingJob: LastingWorker,
    PlainJob: PlainWorker,
    ScriptJob: ScriptWorker,
}


def start(order: WorkerOrder, pipes: dict[int, tuple[int, int]], bequest: Bequest) -> NoReturn:
    """Becomes the worker. `pipes` are for those of descriptors 1 and 2 that the caller reads."""
    _take_place(order, pipes)
    job = order.launch.job
    if isinstance(job, ProgramJob):
        signal_state.ignore_only(order.launch.signals.ignored)
        signal_state.block_only(order.launch.signals.blocked)
        processes.execute_program(job.path, job.argv)
    if not order.launch.fresh:
        worker = _KINDS[type(job)](
            order, bequest._replace(lessons=None) if order.local_rank else bequest
        )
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
    """Gives this process the worker's streams, process group, CPUs, signals and variables."""
    launch, given = order.launch, order.given
    is_reader = order.local_rank == 0 and not isinstance(launch.job, FunctionJob)
    if is_reader or os.isatty(given.stdin):  # A debugger opens the terminal on any rank.
        os.dup2(given.stdin, 0)
    for target, direct in ((1, given.stdout), (2, given.stderr)):
        os.dup2(pipes[target][1] if target in pipes else direct, target)
    for descriptor in (given.directory, *sum(pipes.values(), ())):
        os.close(descriptor)
    if not isinstance(launch.job, LastingJob):
        os.close(given.stderr)
    # A command leads its process group, as under a shell. A function does not, as under
    # multiprocessing, so that it may call setsid().
    if not isinstance(launch.job, FunctionJob):
        os.setpgid(0, 0)
    if launch.worker_cpus:  # It has one thread, and all later ones inherit this.
        os.sched_setaffinity(0, launch.worker_cpus[order.local_rank])
    job_signals.restore(launch.signals)
    variables.apply_changes(
        os.environ, launch.shared_environment, launch.worker_environments[order.local_rank]
    )


def _set_inheritable(order: WorkerOrder, inheritable: bool) -> None:
    given = order.given
    kept = given.reports, given.tracker, given.stdin, given.stdout, order.stack_file
    stderr = [given.stderr] if isinstance(order.launch.job, LastingJob) else []
    for descriptor in (*kept, *stderr, *order.payloads):
        os.set_inheritable(descriptor, inheritable)


def main() -> NoReturn:
    """The entry of a fresh interpreter, whose last argument is the descriptor of its order."""
    order = pickle.loads(read_and_close(int(sys.path.pop())))
    _set_inheritable(order, False)
    _KINDS[type(order.launch.job)](order, Bequest([], 0, ([], []))).run()

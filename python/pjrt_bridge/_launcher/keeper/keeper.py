"""The keeper: parent of one launch's workers, and of whatever they orphan.

It decides nothing. It starts the workers, signals them when told, and reports their ends. When the
caller hangs up or dies, it ends every descendant and removes the launch's directory.
"""

import functools
import importlib
import os
import resource
import select
import shutil
import signal

from pjrt_bridge import native
from pjrt_bridge._launcher.keeper.witness import Witness
from pjrt_bridge._launcher.system import job_signals, proc, processes, stacks, title, variables
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.messages import (
    Broken,
    Exited,
    FunctionJob,
    LaunchDescriptors,
    LaunchOrder,
    LeftRunning,
    PassedOn,
    PlainJob,
    ProgramJob,
    SendSignal,
    Started,
    WorkerOrder,
)
from pjrt_bridge._launcher.wire.steps import Bequest
from pjrt_bridge._launcher.worker import entry

# How long what the workers left running may take to end by itself, by whether all went well.
_SECONDS_FOR_ORPHANS = {True: 0.5, False: 0.1}
_SECONDS_FOR_REPORT = 0.5
_SECONDS_TO_UNWIND = 60  # From a KeyboardInterrupt in the caller until it leaves the launch.


class Keeper:
    def __init__(
        self,
        launch: LaunchOrder,
        bequest: Bequest,
        control: Channel,
        given: LaunchDescriptors,
        payloads: list[int],
    ) -> None:
        self._launch = launch
        self._bequest = bequest
        self._control = control
        self._given = given
        self._payloads = payloads
        self._children = processes.ChildExits()
        self._witness = Witness()
        self._workers: dict[int, int] = {}  # By pid, the local rank of each that is not yet reaped.
        self._stack_files: dict[int, int] = {}  # By local rank.
        self._unreported: set[int] = {*job_signals.PASSED_ON}  # Signals the caller has yet to send.
        self._successes = 0
        self._has_relayed_ctrl_c = False
        self._file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    def run(self, caller_pid: int) -> None:
        title.set_title("keeper")
        processes.adopt_orphans()
        os.setpgid(0, 0)  # So that a worker that signals its group reaches no other launch.
        # The keeper holds a file for each worker, so it raises its limit. Workers get the old one.
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._file_limits[1],) * 2)
        importlib.invalidate_caches()  # Files may have appeared since the template looked.
        try:
            os.fchdir(self._given.directory)
            self._launch.directory.mkdir(mode=0o700)
            variables.replace_environment(self._launch.environment)
            for local_rank in range(len(self._launch.worker_environments)):
                self._start(local_rank)
            for descriptor in self._payloads:  # So that a pipe among them ends with its workers.
                os.close(descriptor)
            self._witness.watch()  # Only now, since an earlier signal may have missed a worker.
            self._kills = proc.out_of_memory_kills()
            caller = processes.Lifeline(caller_pid)
            while proc.is_alive(caller_pid) and self._serve(caller):
                pass
        except OSError as error:
            self._control.send(Broken(str(error)))
        finally:
            processes.send_signal(self._workers, signal.SIGKILL)
            ended = processes.end_descendants(patience=_SECONDS_FOR_ORPHANS[self._all_went_well()])
            if ended and self._all_went_well():
                self._control.send(LeftRunning(sorted(ended)))
            shutil.rmtree(self._launch.directory, ignore_errors=True)

    def _all_went_well(self) -> bool:
        return self._successes == len(self._launch.worker_environments)

    def _start(self, local_rank: int) -> None:
        self._stack_files[local_rank] = stacks.new_file()
        pipes = {target: os.pipe() for target in self._launch.piped}
        become_worker = functools.partial(self._become_worker, local_rank, pipes, os.getpid())
        with job_signals.held():
            pid = processes.fork(become_worker)
        self._workers[pid] = local_rank
        self._control.send(Started(local_rank, pid), [read for read, _ in pipes.values()])
        for ends in pipes.values():
            for end in ends:
                os.close(end)

    def _become_worker(
        self, local_rank: int, pipes: dict[int, tuple[int, int]], keeper_pid: int
    ) -> None:
        """In the fork: lets go of what is the keeper's."""
        processes.die_with_parent(keeper_pid)
        self._children.close()
        self._control.close()
        stack_file = self._stack_files.pop(local_rank)
        for other in self._stack_files.values():
            os.close(other)
        resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limits)
        order = WorkerOrder(self._launch, local_rank, self._given, stack_file, self._payloads)
        entry.start(order, pipes, self._bequest)

    def _serve(self, caller: processes.Lifeline) -> bool:
        """Handles what is ready. Returns False once the caller has hung up."""
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        poller.register(self._children, select.POLLIN)
        poller.poll(caller.add_to(poller) * 1000)
        if not self._obey():
            return False
        reaped = self._children.reap()
        ended = {self._workers.pop(pid): reaped[pid] for pid in reaped if pid in self._workers}
        # A signal for the whole job can kill a worker before the caller has reported it. If the
        # caller heard of the death first, it would stop the workers that are saving a checkpoint.
        is_heard = True
        if any(-each.code in self._unreported for each in ended.values()):
            self._control.wait(_SECONDS_FOR_REPORT)
            is_heard = self._obey()
        for local_rank, ending in ended.items():
            self._note_exit(local_rank, *ending)
        return is_heard

    def _obey(self) -> bool:
        """Does what the caller has asked so far. Returns False once it has hung up."""
        while self._control.wait(0):
            command, _ = self._control.receive()
            if isinstance(command, SendSignal):
                self._unreported.discard(command.number)
                ranks = set(command.local_ranks)
                if command.number != signal.SIGINT or not self._has_had_ctrl_c():
                    self._signal(
                        [p for p, rank in self._workers.items() if rank in ranks], command.number
                    )
            elif command == signal.SIGINT:
                # The caller has had Ctrl-C. Plain workers get it at once, and any others only if
                # the caller then stops the launch.
                self._has_relayed_ctrl_c = isinstance(self._launch.job, PlainJob)
                if self._has_relayed_ctrl_c and not self._has_seen(signal.SIGINT):
                    self._signal([*self._workers], signal.SIGINT)
                    self._witness.forget(signal.SIGINT)  # That reached this process too.
            elif isinstance(command, int) and command in (signal.SIGSTOP, signal.SIGCONT):
                processes.send_signal(proc.descendants(), command)
            elif isinstance(command, int):
                self._unreported.discard(command)
                self._control.send(PassedOn(command))
                if not self._has_seen(command):
                    self._signal([*self._workers], command)
            else:
                return False
        return True

    def _has_seen(self, number: int, within: float = 1) -> bool:
        """Whether the workers have got a signal directly, in the last so many seconds."""
        # One that is sent by name, as by pkill, may reach the keeper but not a program.
        return not isinstance(self._launch.job, ProgramJob) and self._witness.saw(number, within)

    def _has_had_ctrl_c(self) -> bool:
        """Whether the workers have had it already. A second would cut their clean-up short."""
        return self._has_relayed_ctrl_c or self._has_seen(signal.SIGINT, _SECONDS_TO_UNWIND)

    def _groups(self, pids: list[int]) -> set[int]:
        """The workers' process groups, as negative pids. A function's worker is in the keeper's. A
        script or program that has yet to make its own is given by its pid alone.
        """
        groups = {pid: os.getpgid(pid) for pid in pids}
        is_own = not isinstance(self._launch.job, FunctionJob)
        return {pid if is_own and group != pid else -group for pid, group in groups.items()}

    def _note_exit(self, local_rank: int, exit_code: int, peak_bytes: int) -> None:
        self._successes += exit_code == 0
        crash = stacks.last_crash(self._stack_files[local_rank])
        lacked_memory = exit_code == -signal.SIGKILL and proc.out_of_memory_kills() != self._kills
        self._control.send(Exited(local_rank, exit_code, crash, peak_bytes, lacked_memory))
        native._note_exit(self._launch.directory, local_rank, exit_code)

    def _signal(self, pids: list[int], number: int) -> None:
        # Only the worker: a checkpoint would fail if its data loaders died first. But Ctrl-C is
        # for a whole group, and a program is often a shell around the real one.
        if number == signal.SIGINT or isinstance(self._launch.job, ProgramJob):
            processes.send_signal(self._groups(pids), number)
        else:
            processes.send_signal(pids, number)
        processes.send_signal(pids, signal.SIGCONT)  # A stopped worker would never act on it.

"""What every worker that runs Python does, before and after its job."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar, cast

from pjrt_bridge import _frameworks, native
from pjrt_bridge._launcher.system import directory, family, identity, signal_state, stacks, title
from pjrt_bridge._launcher.wire import messages
from pjrt_bridge._launcher.wire.arrival import Arrival
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.steps import Bequest
from pjrt_bridge._launcher.worker import failure, leaving, sampler, streams
from pjrt_bridge._launcher.worker.watcher import Watcher

J = TypeVar("J", bound=messages.FunctionJob | messages.ScriptJob)


class Worker(Generic[J]):
    """Holds nothing of the user's, since it is never freed."""

    def __init__(self, order: messages.WorkerOrder, bequest: Bequest) -> None:
        self._order = order
        self._arrival = Arrival(bequest)
        self._job = cast(J, order.launch.job)
        self._pid = os.getpid()
        self._reports = Channel(order.given.reports)
        self._exit_code = 0
        self._patience: float | None = None  # For its threads and children. See `leaving.leave`.

    def run(self) -> NoReturn:
        atexit.register(leaving.let_threads_settle)
        with contextlib.suppress(leaving.Interrupted):
            self._guarded(self._prepare_and_work)
        leaving.leave(self._exit_code, self._patience)

    def _work(self) -> None:
        raise NotImplementedError

    def _rank(self) -> int:
        return native.global_ordinal()

    def _enter(self) -> None:
        native._enter_worker()

    def _direct(self) -> set[int]:
        """Which of descriptors 1 and 2 are the caller's own."""
        return {1, 2} - {*self._order.launch.piped}

    def _prepare_and_work(self) -> None:
        launch = self._order.launch
        stacks.record_in(self._order.stack_file)
        self._enter()
        title.begin_as(f"rank {self._rank()}", *self._job.argv)
        identity.announce_rank = self._announce_rank
        sys.path[:] = launch.sys_path
        sys.argv, sys.orig_argv = [*self._job.argv], [*self._job.command]
        streams.write_at_once(self._direct() if len(launch.worker_environments) > 1 else set())
        # A killed worker cannot remove multiprocessing's sockets, but the keeper can.
        family.use_temporary_directory(directory.Lasting(launch.directory))
        family.bequeath("pjrt-bridge", stacks.InNewInterpreter())
        self._watcher = Watcher(
            launch.stall_timeout, lambda: self._reports.send(messages.Waiting())
        )
        stacks.when_asked.append(lambda: sampler.heed_requests(launch.directory, self._pid))
        self._arrival.begin()
        _frameworks.apply_remedies()
        if not os.environ.get("PYTHONBREAKPOINT"):
            sys.breakpointhook = self._breakpoint
        signal_state.block_only(launch.signals.blocked)
        self._work()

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

    def _guarded(self, work: Callable[[], None]) -> bool:
        """Returns whether `work` returned."""
        try:
            work()
        except leaving.Interrupted:
            raise
        except BaseException as error:
            self._exit_code = failure.exit_code(error)
            failure.keep(error)
            self._report(error) if os.getpid() == self._pid else failure.show(error)
            return False
        return True

    def _report(self, error: BaseException) -> None:
        if not isinstance(error, SystemExit):  # sys.exit() may leave a checkpoint to a thread.
            # SIGKILL comes one grace period after a failure, and two after Ctrl-C.
            periods = 2 if isinstance(error, KeyboardInterrupt) else 1
            self._patience = periods * self._order.launch.grace_period / 2
        self._reports.send(failure.describe(error, self._order.local_rank, self._rank()))

"""A set of running workers: the one thing that the launcher makes.

It is opened with its first call, so that `spawn` pays for no round trip. Workers that can be called
again close when the caller hangs up on them, and all others after that one call.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Container

from pjrt_bridge._launcher.control.requests import Requests, StartDeadline
from pjrt_bridge._launcher.control.setup import Setup
from pjrt_bridge._launcher.control.signal_relay import relaying_signals
from pjrt_bridge._launcher.control.supervisor import Supervisor, discard_until_end
from pjrt_bridge._launcher.system import (
    directory,
    stack_text,
    stacks,
)
from pjrt_bridge._launcher.template.caller import cache
from pjrt_bridge._launcher.wire import listing
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.messages import (
    LaunchDescriptors,
    LaunchOrder,
)

# If a template fails to answer, it may still have forked a keeper. We wait this long for its end.
_SECONDS_FOR_STRAYS = 2


class Workers:
    """One thread runs it. Any may ask for its pids and stacks."""

    def __init__(
        self, setup: Setup, requests: Requests, deadline: float, restart_count: int = 0
    ) -> None:
        self._setup = setup
        self._requests = requests
        self._restart_count = restart_count
        self.supervisor = Supervisor(setup, deadline, requests, self._publish)

    def pids(self) -> list[int]:
        return [worker.pid for worker in self.supervisor.workers if worker.pid]

    def stacks(self) -> str:
        return stack_text.grouped(self.stacks_by_rank()) or "No worker is running."

    def stacks_by_rank(self, ranks: Container[int] | None = None) -> dict[int, str]:
        """Of those that are running, by default all."""
        pids = {
            rank: worker.pid
            for worker in self.supervisor.workers
            for rank in worker.ordinals
            if worker.is_running and (ranks is None or rank in ranks)
        }
        found = stacks.collect({*pids.values()})
        return {rank: found[pid] for rank, pid in pids.items()}

    def run(self, on_start: Callable[[], None]) -> None:
        """Returns or raises once every process is gone. `on_start` is called when all have pids."""
        setup, supervisor, path = self._setup, self.supervisor, directory.choose()
        self.directory = path
        self._on_start = on_start
        with contextlib.ExitStack() as stack:
            self._listing = stack.enter_context(contextlib.closing(listing.Entry(listing.LAUNCH)))
            self._publish()
            order = stack.enter_context(setup.order(path, self._restart_count))
            stack.callback(shutil.rmtree, path, ignore_errors=True)  # In case the keeper is killed.
            control, reports = self._open(order, stack)
            if self._restart_count == setup.assignment.settings.max_restarts:
                setup.lent.close()
            supervisor.run(control, reports)
        if supervisor.failures or supervisor.timed_out:
            for worker in supervisor.workers:
                for parcel in worker.results.values():
                    parcel.close()  # It may be large, and the error keeps the record.

    def _open(self, order: LaunchOrder, stack: contextlib.ExitStack) -> tuple[Channel, Channel]:
        """Has a keeper start the workers. Returns the channels from it and from them."""
        setup, call = self._setup, self._setup.assignment.call
        start_by = StartDeadline(self.supervisor.policy.deadline, self._requests)
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as theirs:
            control, keepers_control = _channels(stack, theirs)
            reports, workers_reports = _channels(stack, theirs)
            on_failure.callback(discard_until_end, control, _SECONDS_FOR_STRAYS)
            on_failure.callback(control.hang_up)
            stack.enter_context(relaying_signals(control))
            given = LaunchDescriptors(
                keepers_control, workers_reports, setup.tracker.theirs, *setup.surroundings
            )
            descriptors = [*given, *(call.descriptors if call else ())]
            # A template that a worker left behind would be ended with that worker's launch.
            keep_warm = setup.keep_warm and not order.fresh and directory.VARIABLE not in os.environ
            stack.enter_context(
                cache.running(
                    cache.Submission(setup.needs(order), order, descriptors, start_by, keep_warm)
                )
            )
            on_failure.pop_all()
        return control, reports

    def _publish(self) -> None:
        selection, workers = self._setup.assignment.plan.selection, self.supervisor.workers
        devices = iter(f"{selection.accelerator}:{index}" for index in selection.devices)
        ranks = [
            (listing.Rank(rank, worker.pid, next(devices, "")), worker)
            for worker in workers
            for rank in worker.ordinals
        ]
        self._listing.publish(
            command=self._setup.argv,
            started=self._setup.started,
            restart_count=self._restart_count,
            directory=str(self.directory),
            workers=[vars(rank) for rank, worker in ranks if worker.is_running],
        )
        if all(worker.pid for worker in workers):
            self._on_start()


def _channels(kept: contextlib.ExitStack, lent: contextlib.ExitStack) -> tuple[Channel, int]:
    ours, theirs = Channel.pair()
    kept.callback(ours.close)
    lent.callback(theirs.close)
    return ours, theirs.fileno()

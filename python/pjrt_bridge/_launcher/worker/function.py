"""A worker that calls a function, once for each of its replicas."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from pjrt_bridge import _frameworks, native
from pjrt_bridge._errors import Error
from pjrt_bridge._launcher.system import family, identity
from pjrt_bridge._launcher.wire import main_module, messages, pickling
from pjrt_bridge._launcher.wire.parcel import Parcel
from pjrt_bridge._launcher.worker import choices, failure, leaving, streams
from pjrt_bridge._launcher.worker.base import Worker


class FunctionWorker(Worker[messages.FunctionJob]):
    def _enter(self) -> None:
        streams.empty_input()
        super()._enter()

    def _work(self) -> None:
        calls = self._load_calls()
        _frameworks.apply_call_settings(self._job.call_settings)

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

    def _load_calls(self) -> list[Any]:
        """Each replica gets its own copy of the arguments, as it would in a process of its own."""
        job = self._job
        if job.replica_count > 1 and self._order.launch.pipes_by_replica:
            streams.separate_replicas(job.replica_count, self._hand_over_pipes)
        family.join(job.family, self._order.local_rank, self._order.given.tracker)
        parcel = Parcel(job.pickled, self._order.payloads)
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

    def _run_replica(self, index: int, fn: Callable[..., object], args: Any) -> None:
        native._bind_replica(index)
        identity.replica.index = index
        result = fn(self._rank(), *args)
        if os.getpid() == self._pid:  # A child that the user's code forked is not the worker.
            with contextlib.closing(pickling.pack_result(result)) as parcel:
                returned = messages.Returned(self._order.local_rank, self._rank(), parcel.pickled)
                self._reports.send(returned, parcel.descriptors)
            native._note_return()

    def _report(self, error: BaseException) -> None:
        super()._report(error)
        if self._job.replica_count > 1:
            self._patience = 0  # The other replicas may never end.


class PlainWorker(FunctionWorker):
    def _rank(self) -> int:
        return self._order.local_rank

    def _enter(self) -> None:
        # Its variables are the caller's own, and need not describe any job.
        with contextlib.suppress(Error):
            super()._enter()

    def _run_replica(self, index: int, fn: Callable[..., object], args: Any) -> None:
        fn(self._rank(), *args)

    def _report(self, error: BaseException) -> None:
        failure.show(error)

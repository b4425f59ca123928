"""A group's calls, one at a time and in order, and the group's end.

A call that finds no other waiting is made by its own thread, since handing it over would take
longer than a small call does. All else is done by the queue's thread, where no Ctrl-C can land.
"""

import atexit
import collections
import concurrent.futures
import contextlib
import logging
import os
import queue
import sys
import threading
from typing import Any, cast

from pjrt_bridge._errors import Error, FailedPreconditionError, StatusCode, make_error
from pjrt_bridge._frameworks import collectives
from pjrt_bridge._launcher.api.attempts import Attempts
from pjrt_bridge._launcher.api.launch import Launch, fail_program
from pjrt_bridge._launcher.control import blame
from pjrt_bridge._launcher.control.call import Call, Caller, Cause
from pjrt_bridge._launcher.control.call_output import CallOutput
from pjrt_bridge._launcher.control.line import Line
from pjrt_bridge._launcher.control.planning import Assignment
from pjrt_bridge._launcher.control.writer import say
from pjrt_bridge._launcher.system import stack_text
from pjrt_bridge._launcher.wire.messages import LastingJob

_LONGEST_WAIT = 0.1  # The main thread runs signal handlers only between waits.


class QueuedCall(Call):
    owner: threading.Lock  # Held while the thread that asked may still make it, or take it back.
    is_done = False
    error: BaseException | None = None
    future: "CallFuture | None" = None
    gate: "threading.Lock | None" = None  # Held until it is done. Only shortens the wait.


class CallFuture(concurrent.futures.Future[list[Any]]):
    call: QueuedCall | None = None

    def result(self, timeout: float | None = None) -> list[Any]:
        """Ctrl-C here ends the call."""
        __tracebackhide__ = True
        try:
            self.exception(timeout)
        except KeyboardInterrupt:
            if call := self.call:
                call.cause = call.cause or Cause.CTRL_C
            raise
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        _unheard.pop(self, None)
        return error


# Futures whose failure nobody has collected. The first few are enough to fail the program.
_unheard: dict[CallFuture, BaseException] = {}
_MOST_UNHEARD = 100


@atexit.register
def _report_unheard() -> None:
    for future, error in [*_unheard.items()][:1]:
        fail_program(future, error)


os.register_at_fork(after_in_child=_unheard.clear)


class CallQueue(Launch[None]):
    """A launch whose workers take calls."""

    def __init__(self, assignment: Assignment) -> None:
        self._line = assignment.line = Line()
        try:
            attempts = Attempts(assignment)
        except BaseException:
            self._line.close()
            raise
        super().__init__(attempts)
        self.output = cast(CallOutput, attempts.output)
        cast(LastingJob, assignment.job).direct = self.output.direct()
        self._attempts = attempts
        self._grace_period = assignment.settings.grace_period
        self._pending: collections.deque[QueuedCall] = collections.deque()  # The first is running.
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_closing = False
        self._ending: BaseException | None = None  # What ended the group, once that has been told.
        self._server = threading.Thread(target=self._serve, name="pjrt-bridge calls", daemon=True)

    def open(self) -> None:
        """Returns once every worker is ready for a call."""
        try:
            self._server.start()
            self._begin()
            while not self._line.connected.acquire(timeout=0.02):
                if self._has_ended:
                    self.results()
                    raise make_error(StatusCode.CANCELLED, "The group was stopped as it started.")
            self.pids()
            self._workers = self._attempts.workers
            self._caller = Caller(self._line, self._workers, self.output, lambda: self._has_ended)
        except BaseException as error:
            self._stop_after(error)
            self.close_soon()
            raise

    def run(self, call: QueuedCall) -> list[Any]:
        call.owner = threading.Lock()
        try:
            with call.owner:
                self._enqueue(call)
                if self._pending[0] is call and self._line.is_open and self._caller.attempt(call):
                    call.is_done = True
                    self._remove(call)
            if not call.is_done:
                self._wait_for(call)
        except BaseException as error:
            call.cause = call.cause or Cause.of(error)
            self._bell.put(None)
            if call.number:  # Another Ctrl-C ends only this wait.
                self._wait_for(call)
            raise
        if call.error:
            raise call.error
        return call.unpack_results()

    def submit(self, call: QueuedCall) -> CallFuture:
        future = call.future = CallFuture()
        future.call, call.owner = call, threading.Lock()
        try:
            with call.owner:
                self._enqueue(call)
        finally:
            self._bell.put(None)
        return future

    def close_soon(self) -> None:
        """The workers end after the calls that have been made. Safe in a finaliser."""
        self._is_closing = True
        self._bell.put(None)

    def close(self, error: BaseException | None = None) -> None:
        """Waits for that. After an `error` in the caller it first cuts those calls short."""
        self._own_work()
        for call in [*self._pending] if error else ():
            call.cause = call.cause or Cause.of(error)
        self.close_soon()
        if threading.current_thread() is self._server:
            return
        self._stop_if_interrupted(self._wait_for_end)
        if error or self._ending:
            self.stop()
        else:
            self._ending = FailedPreconditionError("It was closed.")
            self.results()

    def _wait_for_end(self) -> None:
        while self._line.is_open and not self.wait(0.005):
            pass
        if not self.wait(max(self._grace_period, 1)):
            say(f"the group's workers have yet to end, and wait as Python does.\n{self.stacks()}")
            self.wait()
        self._server.join()

    def _settle(self) -> None:
        uncaught = getattr(sys, "last_value", None)
        with contextlib.suppress(Error):
            for call in [*self._pending] if id(uncaught) != self._earlier_uncaught else ():
                call.cause = call.cause or Cause.of(uncaught)
            self.close_soon()
            self._stop_if_interrupted(self._wait_for_end)
        super()._settle()

    def _enqueue(self, call: QueuedCall) -> None:
        if os.getpid() != self._pid:
            self._own_work()
        self._pending.append(call)  # First, so that the queue's thread does not end without it.
        if self._is_closing:
            self._pending.remove(call)
            raise FailedPreconditionError("The group is closed.", "Make a new one.")

    def _first(self) -> QueuedCall | None:
        try:
            return self._pending[0]
        except IndexError:
            return None

    def _remove(self, call: QueuedCall) -> None:
        if self._first() is call:
            self._pending.remove(call)
        if self._pending or self._is_closing:
            self._bell.put(None)

    def _wait_for(self, call: QueuedCall) -> None:
        gate = threading.Lock()
        gate.acquire()
        call.gate = gate
        self._bell.put(None)
        while not call.is_done:
            if threading.current_thread() is self._server:  # In a future's callback.
                self._drain()
            gate.acquire(timeout=0 if call.is_done else _LONGEST_WAIT)

    def _serve(self) -> None:
        while not self._is_closing or self._pending:
            self._bell.get()
            self._drain()
        self._line.hang_up()
        self.wait()
        self._line.close()

    def _drain(self) -> None:
        while (call := self._first()) and not call.owner.locked():
            if call.is_done or call is not self._first():  # Its owner was quicker.
                self._remove(call)
                continue
            if call.future and not call.future.set_running_or_notify_cancel():
                call.future = None
                call.cause = Cause.CANCELLED
            try:
                call.error = self._perform(call)
            except BaseException as error:  # Such as a lack of descriptors.
                call.error = error
            self._finish(call)

    def _perform(self, call: QueuedCall) -> BaseException | None:
        try:
            if (
                not (call.number or call.cause)
                and self._line.is_open
                and self._caller.attempt(call)
            ):
                return None
        except Exception:
            self._recover(call)
            raise
        self._recover(call)
        if not self._line.is_open or self._has_ended:
            return self._end_after(call)
        return self._error_of(call)

    def _recover(self, call: QueuedCall) -> None:
        if call.number:
            self._caller.recover(call, self._grace_period)
        if call.lost:
            self._line.hang_up()

    def _finish(self, call: QueuedCall) -> None:
        if call.error:
            call.discard()
        self._remove(call)
        call.is_done = True
        if call.gate:
            call.gate.release()
        if future := call.future:
            future.call = call.future = None
            try:
                if call.error:
                    raise call.error
                results = call.unpack_results()
            except BaseException as error:
                was_wanted = call.cause not in (Cause.CTRL_C, Cause.CANCELLED)
                if was_wanted and len(_unheard) < _MOST_UNHEARD:
                    _unheard[future] = error
                future.set_exception(error.with_traceback(None))
            else:
                future.set_result(results)

    def _end_after(self, call: QueuedCall) -> BaseException:
        """Waits until the workers are gone. The first call to ask is told the cause itself."""
        if self._ending:
            cause = getattr(self._ending, "message", repr(self._ending)).partition("\n")[0]
            return FailedPreconditionError(f"The group has ended. {cause}", "Make a new one.")
        if call.lost:
            lost = stack_text.name_ranks(call.lost).capitalize()
            why = f"{lost} did not come back from a call that was cut short, in the grace period."
            self._ending = FailedPreconditionError(why)
            places = stack_text.grouped(self._workers.stacks_by_rank(call.lost))
            ending = f"{why} The group has ended.\n{places}"
            self.stop()
            if call.cause in (Cause.CTRL_C, Cause.CANCELLED):
                say(ending, logging.ERROR)
            return blame.with_hint(self._error_of(call), ending)
        try:
            self.results()
            self._ending = make_error(StatusCode.CANCELLED, "Its workers were told to end.")
        except BaseException as error:
            self._ending = error
        return self._ending

    def _error_of(self, call: QueuedCall) -> BaseException:
        workers = self._workers.supervisor.workers
        pids = {rank: worker.pid for worker in workers for rank in worker.ordinals}
        records = {rank: blame.CallRecord([rank], 1, pid=pids[rank]) for rank in call.ranks}
        for rank, record in records.items():
            record.stack = (call.stacks or {}).get(rank, "")
            record.has_returned = rank in call.results and not record.stack
            if failed := call.failures.get(rank):
                record.raised = failed.raised
                record.told_to_stop_first = failed.was_cut or bool(record.stack)
        failures = [records[rank] for rank in call.failures]
        error: BaseException
        if call.cause is Cause.TIMEOUT:
            error = blame.timeout_error(call.timeout, [*records.values()])
        elif call.cause is Cause.STALL:
            error = self._workers.supervisor.stalls.error()
        elif failures and not call.cause:
            error = blame.failure_error(blame.find_culprit(failures), [*records.values()])
        else:
            error = make_error(StatusCode.CANCELLED, "The call was stopped before it had finished.")
            # The caller has an exception of its own, and may never see this one.
            if told := [each for each in failures if each.is_worth_telling]:
                say(
                    str(blame.describe_failure(blame.find_culprit(told), [*records.values()])),
                    logging.ERROR,
                )
            if call.are_groups_broken:
                say(collectives.ADVICE)
        return blame.with_hint(error, collectives.ADVICE) if call.are_groups_broken else error

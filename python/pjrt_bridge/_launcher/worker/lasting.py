"""A worker whose replicas each take calls, until the caller hangs up."""

import os
import pickle
import sys
import threading
import traceback
from typing import Any, cast

from pjrt_bridge._frameworks import collectives
from pjrt_bridge._launcher.system import cpython, identity
from pjrt_bridge._launcher.wire import calls, messages, pickling
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.parcel import Parcel
from pjrt_bridge._launcher.worker import failure, leaving
from pjrt_bridge._launcher.worker.attendant import Attendant, Seat
from pjrt_bridge._launcher.worker.following import Follower
from pjrt_bridge._launcher.worker.function import FunctionWorker


class LastingWorker(FunctionWorker):
    def _enter(self) -> None:
        given = self._order.given
        self._follower = Follower({1: given.stdout, 2: given.stderr}, self._order.launch.sys_path)
        self._follower.direct_output(cast(messages.LastingJob, self._job).direct)
        super()._enter()

    def _direct(self) -> set[int]:
        return {*cast(messages.LastingJob, self._job).direct}

    def _load_calls(self) -> list[Any]:
        loaded = super()._load_calls()
        pairs = [Channel.pair() for _ in range(1 + len(loaded))]
        side, *self._channels = [ours for ours, _ in pairs]
        self._attendant = Attendant(side, len(loaded))
        self._watcher.call = lambda: max(seat.call for seat in self._attendant.seats)
        listening = messages.Listening(self._order.local_rank)
        self._reports.send(listening, [theirs.fileno() for _, theirs in pairs])
        for _, theirs in pairs:
            theirs.close()
        # Nothing comes if the caller has hung up already.
        if descriptors := side.receive()[1]:
            self._answers = Channel(descriptors[0])
            self._attendant.start()
        return [(self._serve, ())] * len(loaded)

    def _serve(self, rank: int) -> None:
        index = identity.replica.index
        seat, channel = self._attendant.seats[index], self._channels[index]
        seat.thread = threading.current_thread()
        while True:
            call, descriptors = self._next_call(channel)
            if not call:
                return
            answer = self._answer(seat, rank, descriptors, *call)
            try:
                sys.stdout.flush()
                sys.stderr.flush()
            except Exception:  # The call has closed or replaced them.
                cpython.flush_streams()
            if type(answer) is Parcel:
                self._answers.send((call[0], rank, answer.pickled), answer.descriptors)
                answer.close()
            else:
                self._answers.send((call[0], rank, answer))

    @staticmethod
    def _next_call(channel: Channel) -> tuple[Any, list[int]]:
        """`stack_text` knows an idle replica by this function's name in its stack."""
        return channel.receive()

    def _answer(
        self,
        seat: Seat,
        rank: int,
        descriptors: list[int],
        number: int,
        payload: calls.Payload,
        surroundings: calls.Surroundings | None,
    ) -> Parcel | tuple[object] | calls.Failed:
        call = payload if isinstance(payload, tuple) else Parcel(payload, descriptors)
        try:
            try:
                seat.call = number
                if self._watcher.is_resting:
                    self._watcher.start()
                if surroundings:
                    self._follower.follow(surroundings)
                if isinstance(call, tuple):
                    fn, args = pickle.loads(call[0])
                else:
                    fn, args = pickling.unpack_parcel(call)
                if surroundings:
                    self._follower.apply_settings(surroundings.settings)
                result = fn(rank, *args)
            finally:
                seat.leave(number)
            if os.getpid() != self._pid:  # A child that the user's code forked is not the worker.
                sys.exit()
            return (result,) if calls.is_plain(result) else pickling.pack_result(result)
        except BaseException as error:
            if os.getpid() != self._pid or isinstance(error, leaving.Interrupted):
                raise
            seat.leave(number)
            if not isinstance(call, tuple):
                call.close()
            raised = failure.describe(error, self._order.local_rank, self._rank())
            # Its frames may hold the memory whose lack was the failure, and may be in a cycle.
            traceback.clear_frames(error.__traceback__)
            return calls.Failed(
                raised,
                seat.signalled_in != seat.interrupted_in == number,
                collectives.counts(error),
            )

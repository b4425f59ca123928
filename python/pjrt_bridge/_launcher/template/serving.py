"""The template process: a fresh interpreter that imports libraries once, then forks a keeper for
each launch. It runs no code of the user's unasked and touches no driver, so its forks are sound.

A private template has one caller, and ends with it. One that is kept warm takes any caller that
`wire.kept` trusts. Either ends when it has been idle, or *retires*: it then takes no more launches,
and ends after those that are running.
"""

import contextlib
import math
import os
import select
import shutil
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pjrt_bridge._launcher import listing, variables
from pjrt_bridge._launcher.system import heap, proc, processes, title
from pjrt_bridge._launcher.template import exit_handlers, job_signals, keeper
from pjrt_bridge._launcher.template.preloads import Preloads, silence
from pjrt_bridge._launcher.wire import kept
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.lessons import Lessons
from pjrt_bridge._launcher.wire.messages import (
    Accepted,
    Broken,
    LaunchDescriptors,
    LaunchOrder,
    Needs,
    Ready,
    TemplateOrder,
    Unfit,
)
from pjrt_bridge._launcher.worker import preloaded

# How long after a launch it imports what the workers did. A caller that is done has left by then.
_SECONDS_BEFORE_LEARNING = 0.2
# The least time that a caller has between getting an answer and sending its next message.
_SECONDS_TO_REPLY = 5


def main() -> None:
    """Its first caller is on standard input."""
    first = Channel(os.dup(0))
    job_signals.ignore()
    title.hide_variables()  # They are one command's, and it may serve others.
    order, _ = first.receive()
    if isinstance(order, TemplateOrder):
        if order.addresses and os.fork():  # So that it is not its first caller's child.
            os._exit(0)
        silence(0, 1, 2)
        processes.adopt_orphans()
        _Template(order, _Caller(first, order.caller_pid)).serve()
        exit_handlers.run()
        processes.end_descendants()
    os._exit(0)


@dataclass(eq=False)
class _Caller:
    channel: Channel
    pid: int
    needs: Needs | None = None
    directory: int | None = None  # That of its `needs`, until its launch has begun.

    def has_left(self) -> bool:
        return self.channel.has_hung_up() or not proc.is_alive(self.pid)

    def forget_needs(self) -> None:
        if self.directory is not None:
            os.close(self.directory)
        self.needs = self.directory = None

    def close(self) -> None:
        self.forget_needs()
        self.channel.close()


@dataclass
class _Running:
    control: Channel  # Kept open, so that the caller sees its end only when all is cleaned up.
    directory: Path
    lessons: Lessons | None


class _Template:
    def __init__(self, order: TemplateOrder, first: _Caller) -> None:
        self._order = order
        self._callers = [first]
        self._owner = None if order.addresses else first
        self._listener = kept.listen(order.addresses) if order.addresses else None
        self._preloads: Preloads | None = None
        self._ready_for: _Caller | None = None  # Whose surroundings this process has taken on.
        self._running: dict[int, _Running] = {}
        self._is_retired = False
        self._idle_seconds = 0.0
        self._idle_at = time.monotonic() + _SECONDS_TO_REPLY
        self._learn_at = math.inf
        self._tidying: Iterator[bool] = iter(())  # Only while no fork shares the memory.
        self._children = processes.ChildWatch()
        if order.addresses:
            signal.signal(signal.SIGTERM, lambda number, frame: self._ask_to_retire())
        title.set_title("template")
        self._listing = listing.Entry(listing.TEMPLATE)

    def _ask_to_retire(self) -> None:
        self._is_retired = True

    def _publish(self, is_busy: bool) -> None:
        address = kept.address_of(self._listener) if self._listener else None
        packages = self._preloads.packages if self._preloads else []
        self._listing.publish(**vars(listing.TemplateState(address, is_busy, packages)))

    def serve(self) -> None:
        while self._running or not self._is_retired:
            is_busy = self._running or any(caller.needs for caller in self._callers)
            self._wait(0 if not is_busy and next(self._tidying, False) else keeper.POLL_SECONDS)
            self._clean_up_after_keepers()
            now = time.monotonic()
            if self._running:
                self._idle_at = now + self._idle_seconds
            elif now >= self._idle_at and not any(each.needs for each in self._callers):
                self._is_retired = True
            elif now >= self._learn_at and not self._is_retired:
                self._learn()
            if self._owner and self._owner.has_left():
                self._is_retired = True
            self._stop_listening_if_retired()

    def _stop_listening_if_retired(self) -> None:
        if self._is_retired and self._listener:
            with self._listener:
                self._listener = None
                self._publish(is_busy=True)  # First, since anyone may take the address.

    def _wait(self, seconds: float) -> None:
        """Handles what is ready, or becomes so within the time."""
        callers = {caller.channel.fileno(): caller for caller in self._callers}
        poller = select.poll()
        for descriptor in (*callers, self._children.fileno()):
            poller.register(descriptor, select.POLLIN)
        if self._listener:
            poller.register(self._listener, select.POLLIN)
        self._publish(is_busy=False)
        ready = poller.poll(seconds * 1000)
        self._publish(is_busy=True)
        for descriptor, _ in ready:
            if descriptor in callers:
                self._hear(callers[descriptor])
            elif self._listener and (accepted := kept.accept(self._listener)):
                self._callers.append(_Caller(*accepted))

    def _hear(self, caller: _Caller) -> None:
        try:
            message, descriptors = caller.channel.receive()
        except Exception:  # It is of another version, whose messages mean nothing here.
            message, descriptors = None, []
        if isinstance(message, Needs):
            caller.channel.ring()
            caller.forget_needs()
            caller.needs, caller.directory = message, descriptors.pop()
            caller.channel.send(self._get_ready(caller))
        elif isinstance(message, LaunchOrder) and caller.needs:
            # Another caller may have come in between.
            answer = None if self._ready_for is caller else self._get_ready(caller)
            if isinstance(answer, Unfit):
                caller.channel.send(answer)
            elif not caller.has_left():
                self._launch(caller, message, descriptors)
                del descriptors[0]
            caller.forget_needs()
        else:
            self._callers.remove(caller)
            caller.forget_needs()
            if caller is self._owner:  # It waits for the channel's end, which is this process's.
                self._is_retired = True
            else:
                caller.close()
        for descriptor in descriptors:
            os.close(descriptor)

    def _get_ready(self, caller: _Caller) -> Ready | Unfit:
        needs, directory = caller.needs, caller.directory
        assert needs and directory is not None
        self._clean_up_after_keepers()
        if self._preloads is None:
            _restore_variables(needs)
            self._preloads, unfit = Preloads(needs, directory), None
        else:
            unfit = self._check(self._preloads, needs, directory)
        if not unfit and not self._running:
            self._import(self._preloads, caller)
            if self._preloads.is_out_of_order:
                unfit, self._is_retired = Unfit("a library has set a variable too late"), True
        if unfit:
            self._is_retired |= needs.or_retire
            self._stop_listening_if_retired()
            caller.forget_needs()
            return unfit
        self._ready_for = caller
        return Ready(os.getpid(), [*self._preloads.left_out.values()])

    def _check(self, preloads: Preloads, needs: Needs, directory: int) -> Unfit | None:
        if needs.recipe != self._order.recipe:
            return Unfit("it has another recipe")
        if reason := "it has retired" if self._is_retired else preloads.outdated():
            self._is_retired = True
            return Unfit(reason)
        return preloads.adopt(needs, directory)

    def _import(self, preloads: Preloads, caller: _Caller | None) -> None:
        """Gives up if `caller` leaves."""
        if not (steps := preloads.due()):
            return
        give_up_at = self._idle_at if caller is None else math.inf
        if caller := caller or self._owner:
            preloads.load(steps, lambda: caller.has_left() or time.monotonic() > give_up_at)
        else:
            preloads.load(steps, lambda: time.monotonic() > give_up_at)
        if self._listener:
            self._listener.listen()  # Callers are told the pid of whichever process last did this.

    def _learn(self) -> None:
        if any(caller.needs for caller in self._callers):
            return
        self._learn_at, self._ready_for = math.inf, None
        if self._preloads:
            self._import(self._preloads, None)
        self._tidying = heap.collapse()
        os.chdir("/")  # So that it keeps no file system busy.

    def _launch(self, caller: _Caller, launch: LaunchOrder, descriptors: list[int]) -> None:
        assert self._preloads and caller.needs
        count = len(LaunchDescriptors._fields)
        given = LaunchDescriptors(*descriptors[:count])
        control, bequest = Channel(given.control), self._preloads.bequest()
        self._idle_seconds = caller.needs.idle_seconds
        self._is_retired |= not self._owner and not (self._idle_seconds and self._listener)
        self._stop_listening_if_retired()

        def become_keeper() -> None:
            job_signals.ignore()
            self._children.close()
            for other in filter(None, [self._listener, self._listing, *self._callers]):
                other.close()
            for running in self._running.values():
                running.control.close()
            preloaded.bequeath(bequest)
            keeper.Keeper(launch, control, given, descriptors[count:]).run(caller.pid)

        caller.channel.send(Accepted())
        try:
            pid = processes.fork(become_keeper)
            self._running[pid] = _Running(control, launch.directory, bequest.lessons)
        except OSError as error:
            control.send(Broken(str(error)))
            control.close()

    def _clean_up_after_keepers(self) -> None:
        for pid, exit_code in self._children.reap().items():
            if (launch := self._running.pop(pid, None)) is None:
                continue
            if exit_code != 0:  # Its workers died with it, and their descendants are now ours.
                processes.end_descendants(spared=self._running)
                shutil.rmtree(launch.directory, ignore_errors=True)
            with contextlib.closing(launch.control):
                launch.control.hang_up()
            if self._preloads and launch.lessons:
                self._preloads.study(launch.lessons)
            self._idle_at = time.monotonic() + self._idle_seconds
            self._learn_at = time.monotonic() + _SECONDS_BEFORE_LEARNING
            self._tidying = heap.collapse()


def _restore_variables(needs: Needs) -> None:
    """Those that were changed for this process's own start."""
    names = ("LD_PRELOAD", *title.ROOM)
    variables.apply_changes(os.environ, {name: needs.environment.get(name) for name in names})

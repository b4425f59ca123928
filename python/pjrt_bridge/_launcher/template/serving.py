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
from dataclasses import dataclass
from pathlib import Path

from pjrt_bridge._launcher.keeper import keeper
from pjrt_bridge._launcher.system import confinement, job_signals, proc, processes, title, variables
from pjrt_bridge._launcher.template import exit_handlers
from pjrt_bridge._launcher.template.effects import silence
from pjrt_bridge._launcher.template.preloads import Preloads
from pjrt_bridge._launcher.template.step import UnsafeError
from pjrt_bridge._launcher.wire import kept, listing
from pjrt_bridge._launcher.wire.channel import Channel
from pjrt_bridge._launcher.wire.lessons import Lessons
from pjrt_bridge._launcher.wire.messages import (
    Accepted,
    Broken,
    Importing,
    LaunchDescriptors,
    LaunchOrder,
    Needs,
    Ready,
    TemplateOrder,
    Unfit,
)

# How long after a launch it imports what the workers did. A caller that is done has left by then.
_SECONDS_BEFORE_LEARNING = 0.2
# The least time that a caller has between getting an answer and sending its next message.
_SECONDS_TO_REPLY = 5
_SHORTEST_SLEEP, _LONGEST_SLEEP = 0.05, 3600.0


def main() -> None:
    """Its first caller is on standard input."""
    first = Channel(os.dup(0))
    job_signals.ignore()
    title.hide_variables()  # They are the first caller's, and the template may serve others.
    order, _ = first.receive()
    if isinstance(order, TemplateOrder):
        if order.addresses and os.fork():  # So that it is not its first caller's child.
            os._exit(0)
        os.close(order.getenv_log)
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

    def close(self) -> None:
        self.control.close()
        if self.lessons:
            self.lessons.close()


class _Template:
    def __init__(self, order: TemplateOrder, first: _Caller) -> None:
        self._order = order
        self._callers = [first]
        self._owner = None if order.addresses else first
        self._lifeline = None if order.addresses else processes.Lifeline(first.pid)
        self._listener = kept.listen(order.addresses) if order.addresses else None
        self._preloads: Preloads | None = None
        self._last_used = time.monotonic()
        self._running: dict[int, _Running] = {}
        self._is_retired = False
        self._idle_seconds = 0.0
        self._idle_at = time.monotonic() + _SECONDS_TO_REPLY
        self._learn_at = math.inf
        self._children = processes.ChildExits()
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
            self._wait()
            self._clean_up_after_keepers()
            now = time.monotonic()
            if self._running:
                self._idle_at = now + self._idle_seconds
            elif now >= self._idle_at and not any(each.needs for each in self._callers):
                self._is_retired = True
            if now >= self._learn_at and not self._is_retired:
                self._learn()
            if self._owner and self._owner.has_left():
                self._is_retired = True
            self._stop_listening_if_retired()

    def _stop_listening_if_retired(self) -> None:
        if self._is_retired and self._listener:
            with self._listener:
                self._listener = None
                self._publish(is_busy=True)  # First, since anyone may take the address.

    def _wait(self) -> None:
        """Handles what is ready, or becomes so before anything else is due."""
        callers = {caller.channel.fileno(): caller for caller in self._callers}
        poller = select.poll()
        for descriptor in (*callers, self._children.fileno()):
            poller.register(descriptor, select.POLLIN)
        if self._listener:
            poller.register(self._listener, select.POLLIN)
        seconds = _LONGEST_SLEEP
        if not self._is_retired:
            due = min(self._learn_at, math.inf if self._running else self._idle_at)
            # Work that is overdue is put off until a caller's launch has begun, so do not spin.
            seconds = min(seconds, max(due - time.monotonic(), _SHORTEST_SLEEP))
            if self._lifeline:
                seconds = min(seconds, self._lifeline.add_to(poller))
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
            if not caller.has_left():
                self._launch(caller, message, descriptors)
                del descriptors[0]
            caller.forget_needs()
        else:
            self._callers.remove(caller)
            caller.forget_needs()
            if caller is self._owner:  # Left open, since the owner takes its end for our exit.
                self._is_retired = True
            else:
                caller.close()
        for descriptor in descriptors:
            os.close(descriptor)

    def _get_ready(self, caller: _Caller) -> Ready | Unfit:
        needs, directory, is_new = caller.needs, caller.directory, self._preloads is None
        assert needs and directory is not None
        self._clean_up_after_keepers()
        try:
            if self._preloads is None:
                variables.replace_environment(needs.environment)  # Some were for its own start.
                self._preloads = Preloads(needs, directory)
                with processes.ended_if(caller.has_left):
                    self._preloads.load(needs, lambda name: caller.channel.send(Importing(name)))
                reason = None
            else:
                reason = self._objection(self._preloads, caller, needs, directory)
            answer = (
                Unfit(reason)
                if reason
                else self._preloads.get_ready(needs, directory, caller.has_left)
            )
        except UnsafeError as error:
            answer, self._is_retired = Unfit("it is spoiled", left_out=error.left_out), True
        if isinstance(answer, Unfit):
            self._is_retired |= needs.or_retire or is_new
            self._stop_listening_if_retired()
            answer.last_used = None if self._is_retired else self._last_used
            caller.forget_needs()
        return answer

    def _objection(
        self, preloads: Preloads, caller: _Caller, needs: Needs, directory: int
    ) -> str | None:
        if needs.recipe != self._order.recipe:
            return "it has another recipe"
        if not self._owner and confinement.filter_origin(caller.pid) != needs.recipe.filter_origin:
            return "it has other seccomp filters"
        if reason := "it has retired" if self._is_retired else preloads.outdated():
            self._is_retired = True
            return reason
        if reason := preloads.difference(needs, directory):
            return reason
        preloads.learn(caller.has_left)
        return None

    def _learn(self) -> None:
        if any(caller.needs for caller in self._callers):
            return
        self._learn_at = math.inf
        os.chdir("/")  # So that it keeps no file system busy.
        try:
            if self._preloads:
                self._preloads.learn(
                    self._owner.has_left if self._owner else lambda: self._is_retired
                )
        except UnsafeError:
            self._is_retired = True

    def _launch(self, caller: _Caller, launch: LaunchOrder, descriptors: list[int]) -> None:
        assert self._preloads and caller.needs
        count = len(LaunchDescriptors._fields)
        given = LaunchDescriptors(*descriptors[:count])
        control, bequest = Channel(given.control), self._preloads.bequest(caller.needs)
        launch.fresh |= bool(self._preloads.hook)
        self._last_used = time.monotonic()
        self._idle_seconds = caller.needs.idle_seconds
        self._is_retired |= not self._owner and not (self._idle_seconds and self._listener)
        self._stop_listening_if_retired()

        def become_keeper() -> None:
            job_signals.ignore()
            self._children.close()
            for other in filter(
                None, [self._listener, self._listing, self._lifeline, *self._callers]
            ):
                other.close()
            for running in self._running.values():
                running.close()
            bequest.hide()
            keeper.Keeper(launch, bequest, control, given, descriptors[count:]).run(caller.pid)

        caller.channel.send(Accepted())
        try:
            pid = processes.fork(become_keeper)
            self._running[pid] = _Running(control, launch.directory, bequest.lessons)
        except OSError as error:
            control.send(Broken(str(error)))
            control.close()

    def _clean_up_after_keepers(self) -> None:
        for pid, (exit_code, _) in self._children.reap().items():
            if (launch := self._running.pop(pid, None)) is None:
                continue
            if exit_code != 0:  # Its workers died with it, and their descendants are now ours.
                processes.end_descendants(spared=self._running)
                shutil.rmtree(launch.directory, ignore_errors=True)
            with contextlib.closing(launch):
                launch.control.hang_up()
                if self._preloads and launch.lessons:
                    self._preloads.study(launch.lessons)
            self._idle_at = time.monotonic() + self._idle_seconds
            self._learn_at = time.monotonic() + _SECONDS_BEFORE_LEARNING
            self._last_used = time.monotonic()

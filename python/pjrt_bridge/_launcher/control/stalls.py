"""Following ranks that wait for others, and saying why. It has a thread only while some do."""

import re
import threading
import time
from collections.abc import Callable

from pjrt_bridge._errors import DeadlineExceededError
from pjrt_bridge._launcher.control import verdicts
from pjrt_bridge._launcher.control.blame import WorkerRecord
from pjrt_bridge._launcher.control.planning import Assignment
from pjrt_bridge._launcher.control.verdicts import Stall
from pjrt_bridge._launcher.control.writer import say
from pjrt_bridge._launcher.system import proc, stack_text, stacks
from pjrt_bridge._launcher.wire import listing

SECONDS_BEFORE_VERDICT = 120.0
_SECONDS_BETWEEN_LOOKS = 0.25
# A watcher that has not published for this many of our looks is stopped, or cannot get the GIL.
_LOOKS_OF_SILENCE = 12
_SECONDS_FOR_ALL_TO_PUBLISH = 3.0
_IN_DEBUGGER = re.compile(r'File "[^"]*/(i?pdb|bdb|pydevd\w*)\.py"')


class Stalls:
    def __init__(
        self,
        assignment: Assignment,
        workers: list[WorkerRecord],
        is_paused: Callable[[], bool],
        on_timeout: Callable[[], None],
    ) -> None:
        """While `is_paused`, as in a debugger or while the workers are stopped, none stalls."""
        self.expired: str | None = None  # The verdict on a stall that has outlasted its limit.
        self.call = self.expired_in = self._call_at_look = 0  # Numbers of a group's calls.
        self.hopeless = ""  # That on one which can never end, for as long as it lasts.
        self._limit = assignment.settings.stall_timeout
        self._world_size = len(assignment.plan.selection.devices) * assignment.plan.host_count
        self._workers = workers
        self._is_paused = is_paused
        self._on_timeout = on_timeout
        self._running = threading.Lock()
        self._is_wanted = False
        self._latest: dict[int, tuple[listing.Progress, int]] = {}  # With its age in looks, by pid.
        self._told: set[object] = set()
        self._excused: dict[object, float] = {}  # By each wait, its seconds that do not count.

    def error(self) -> DeadlineExceededError:
        return DeadlineExceededError(
            f"The job has stalled for {self._limit:g} s. {self.expired}",
            "Mend what holds that rank up, or if it is only slow, raise stall_timeout.",
        )

    def follow(self) -> None:
        """For when a worker says that it waits. Returns at once."""
        self._is_wanted = True
        if self._running.acquire(blocking=False):
            try:
                threading.Thread(
                    target=self._follow, name="pjrt-bridge stalls", daemon=True
                ).start()
            except RuntimeError:  # Python is exiting, or the host has no room for a thread.
                self._running.release()

    def _follow(self) -> None:
        try:
            while self._is_wanted:
                self._is_wanted = False
                self._is_wanted |= self._look()
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        finally:
            self._running.release()
        if self._is_wanted:
            self.follow()

    def _look(self) -> bool:
        """Returns whether any rank still waits."""
        self._call_at_look = self.call
        running = [worker for worker in self._workers if worker.is_running]
        for pid, now in listing.progress([worker.pid for worker in running]).items():
            if pid not in self._latest or self._latest[pid][0].beat != now.beat:
                self._latest[pid] = now, 0
        self._latest = {pid: (each, age + 1) for pid, (each, age) in self._latest.items()}
        heard = {pid: each for pid, (each, age) in self._latest.items() if age < _LOOKS_OF_SILENCE}
        progress = {rank: heard.get(each.pid) for each in self._workers for rank in each.ordinals}
        found = verdicts.find_stalls(progress, self._world_size)
        self._excused = {_key(each): self._excused.get(_key(each), 0) for each in found}
        if self._is_paused():
            self._excuse(found)
        else:
            self._judge(found)
        return any(self._latest[w.pid][0].waits for w in running if w.pid in self._latest)

    def _excuse(self, found: list[Stall]) -> None:
        self._excused = {_key(each): each.seconds for each in found}

    def _judge(self, found: list[Stall]) -> None:
        hopeless = [each for each in found if each.is_hopeless]
        heading = "The ranks wait for each other.\n" * any(each.is_deadlock for each in hopeless)
        self.hopeless = heading + "\n".join(each.describe() for each in hopeless)
        longest = max((each.seconds - self._excused[_key(each)] for each in found), default=0)
        has_expired = self._limit is not None and longest >= self._limit
        due = found if longest >= SECONDS_BEFORE_VERDICT or has_expired else hopeless
        if not has_expired and longest < _SECONDS_FOR_ALL_TO_PUBLISH:
            return
        place = frozenset(place for each in due for place in each.places())
        if not has_expired and (not due or place in self._told):
            return
        absent = {rank for each in due if not each.is_mismatch for rank in each.absent}
        if (places := self._where_are(absent - verdicts.ranks_in(found))) is None:
            self._excuse(found)
            return
        verdict = heading + "\n".join(each.describe() for each in due) + f"\n\n{places}".rstrip()
        if has_expired:
            self._excuse(found)  # A group's call ends, and its workers go on.
            self.expired, self.expired_in = verdict, self._call_at_look
            self._on_timeout()
        else:
            self._told.add(place)
            say(verdict)

    def _where_are(self, ranks: set[int]) -> str | None:
        """None if one is in a debugger."""
        pids = {
            rank: w.pid for w in self._workers if w.is_running for rank in {*w.ordinals} & ranks
        }
        if any(map(proc.is_traced, pids.values())):
            return None
        found = stacks.collect({*pids.values()})
        # A debugger that is only attached has threads of its own.
        if any(_IN_DEBUGGER.search(stack_text.main_threads(each)) for each in found.values()):
            return None
        return stack_text.grouped({rank: found[pid] for rank, pid in pids.items()})


def _key(stall: Stall) -> object:
    return stall.waits[0].scope, stall.waits[0].number

"""Telling a signal that was sent to the whole job from one that was sent to the caller."""

import math
import signal
import time

from pjrt_bridge._launcher.system.job_signals import PASSED_ON

# How long after the caller's report of a signal the keeper's own copy counts as the same one.
_SECONDS_AFTER = 0.25


class Witness:
    """Notes the keeper's own signals. One that it got too was sent to the whole job.

    The workers have that one already. Passing it on would run their handlers twice, and so begin a
    checkpoint inside a checkpoint on some ranks.
    """

    def __init__(self) -> None:
        self._seen_at: dict[int, float] = {}

    def watch(self) -> None:
        for number in (signal.SIGINT, *PASSED_ON):
            signal.signal(number, self._note)

    def _note(self, number: int, frame: object) -> None:
        self._seen_at[number] = time.monotonic()

    def forget(self, number: int) -> None:
        self._seen_at.pop(number, None)

    def saw(self, number: int, seconds_before: float) -> bool:
        """Whether the keeper has got the signal in the last `seconds_before`. Each counts once.

        Waits briefly for it, since a scheduler signals one process after another.
        """
        reported_at = time.monotonic()
        while self._seen_at.pop(number, -math.inf) < reported_at - seconds_before:
            if time.monotonic() > reported_at + _SECONDS_AFTER:
                return False
            time.sleep(0.005)
        return True

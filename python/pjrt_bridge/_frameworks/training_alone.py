"""Warns when a library's trainer ignores the job's other processes, as on a CPU it may."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from pjrt_bridge import native
from pjrt_bridge._errors import Error

# Once a trainer has joined the job, a lone one is meant so, as for evaluating on one rank.
_has_joined = False


def check_when_made(trainer_class: Any, is_alone: Callable[[Any], bool], advice: str) -> None:
    """`advice` may name `{place}`, which is this process's Placement."""
    make = trainer_class.__init__

    @functools.wraps(make)
    def make_and_check(self: Any, *args: object, **kwargs: object) -> None:
        global _has_joined
        make(self, *args, **kwargs)
        try:
            place = native.placement()
        except Error:  # Under mp.spawn, the variables need not describe a job.
            return
        if place.process_count == 1 or _has_joined:
            return
        _has_joined = not is_alone(self)
        if not _has_joined:
            warnings.warn(
                f"Each of this job's {place.process_count} processes will train a model of its "
                f"own, since this {trainer_class.__name__} has not joined them. To train one, "
                + advice.format(place=place),
                RuntimeWarning,
                stacklevel=2,
            )

    trainer_class.__init__ = make_and_check

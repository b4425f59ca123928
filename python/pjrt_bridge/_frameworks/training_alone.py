"""Warns when a library's trainer ignores the job's other processes, as on a CPU it may."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from pjrt_bridge import native
from pjrt_bridge._errors import Error


def check_when_made(trainer_class: Any, is_alone: Callable[[Any], bool], advice: str) -> None:
    """`advice` may name `{place}`, which is this process's Placement."""
    make = trainer_class.__init__

    @functools.wraps(make)
    def make_and_check(self: Any, *args: object, **kwargs: object) -> None:
        make(self, *args, **kwargs)
        try:
            place = native.placement()
        except Error:  # Under mp.spawn, the variables need not describe a job.
            return
        if place.process_count > 1 and is_alone(self):
            warnings.warn(
                f"Each of this job's {place.process_count} processes will train a model of its "
                f"own, since this {trainer_class.__name__} has not joined them. To train one, "
                + advice.format(place=place),
                RuntimeWarning,
                stacklevel=2,
            )

    trainer_class.__init__ = make_and_check

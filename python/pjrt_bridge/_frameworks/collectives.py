"""Libraries' collectives, for watching them and for ending a call that is in one.

Any thread may use these. Only torch's are seen. No library is imported from here.
"""

import contextlib
import linecache
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from pjrt_bridge._frameworks.framework import optional_remedy
from pjrt_bridge._frameworks.torch import cutting, groups, recorder

ADVICE = (
    "A collective was cut short, so torch's process groups are broken. Call "
    "pjrt_bridge.integrations.torch.ensure_process_group(model) on every rank to go on."
)


@dataclass
class Counts:
    """How far one process has come."""

    # By the name of each group that it is in: the group's size, and the collectives it has begun.
    groups: dict[str, tuple[int, int]] = field(default_factory=dict)
    is_broken: bool = False  # Whether it knows that its groups cannot be used.


def _distributed() -> Any:
    """None unless it has a process group. Another thread may still be importing torch."""
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    is_ready = hasattr(sys.modules.get("torch"), "distributed") and hasattr(c10d, "new_group")
    return c10d if c10d and is_ready and c10d.is_initialized() else None


Collective = recorder.Collective
when_group_is_made = groups.when_made
# In the text of the C++ exception with which a process aborts if its peer sends too much.
ABORTING_WORD = "gloo"


def memberships() -> tuple[int | None, dict[str, list[int]]]:
    """This process's rank as its library has it, and by name each of its groups' ranks."""
    with contextlib.suppress(Exception):  # Another thread is making or destroying one.
        if c10d := _distributed():
            live = groups.live(c10d).items()
            return c10d.get_rank(), {
                name: c10d.get_process_group_ranks(each) for each, name in live
            }
    return None, {}


def status() -> dict[str, tuple[int, int]]:
    """See `recorder`, for this and the next."""
    return recorder.status() if _distributed() else {}


def recorded() -> list[Collective]:
    return recorder.collectives() if _distributed() else []


def may_be_waiting(frame: FrameType) -> bool:
    """Given a sleeping thread's innermost frame. It may be in `sleep`, or reading a file."""
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)
    is_torchs = str(frame.f_globals.get("__name__")).startswith(
        ("torch.dist", "torch.autograd", "torch.nn.parallel", "torch.futures", "torch._")
    )
    return is_torchs or not line or bool(re.search(r"\bwait\w*\(", line))


def has_group() -> bool:
    return bool(_distributed())


def counts(error: BaseException | None = None) -> Counts:
    """`error` is the exception that has just ended a call."""
    if c10d := _distributed():
        with optional_remedy():
            if error and cutting.is_from_backend(error):
                cutting.break_groups(c10d)
            return Counts(cutting.count_collectives(c10d), cutting.is_broken(c10d))
        return Counts(is_broken=True)
    return Counts()


def are_out_of_step(processes: Iterable[Counts]) -> bool:
    """Given every process's counts, at a time when none begins another collective."""
    by_group: dict[str, list[tuple[int, int]]] = {}
    for process in processes:
        if process.is_broken:
            return True
        for name, count in process.groups.items():
            by_group.setdefault(name, []).append(count)
    return any(len({*each}) > 1 or len(each) != each[0][0] for each in by_group.values())


def is_ahead_of(other: Counts) -> bool:
    """Whether this process has begun a collective that the other, which has stopped, never did."""
    own = counts().groups
    return any(own[name][1] > count for name, (_, count) in other.groups.items() if name in own)


def is_unfinished() -> bool:
    """Whether a collective is known to be under way."""
    return bool(_distributed()) and not all(each.is_finished for each in recorder.current())


def release() -> None:
    """Ends every wait in a collective with an error, here and in the peers. The groups break."""
    if c10d := _distributed():
        with optional_remedy():
            cutting.break_groups(c10d)


def before_next_step(act: Callable[[], None]) -> Callable[[], None] | None:
    """Has `act` called where a step of training begins. Returns what undoes that, or None if there
    is no such place.
    """
    return cutting.before_forward(act) if _distributed() else None


def settle(are_groups_broken: bool) -> None:
    """In every process, once all are back from a call that was cut short."""
    cutting.note_cut()
    if are_groups_broken:
        release()

"""Who waits for whom, from what the workers have published. It touches no process."""

import collections
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pjrt_bridge._launcher.system.stack_text import name_ranks
from pjrt_bridge._launcher.wire.listing import Progress, Wait

# Ranks that wait for each other publish at different moments.
_SECONDS_OF_DEADLOCK = 4.0


@dataclass
class Stall:
    """The ranks that wait in one collective or exchange."""

    waits: list[Wait]
    absent: set[int]  # Of this host's ranks.
    elsewhere: set[int]  # The members that are on other hosts.
    is_deadlock: bool = False

    @property
    def ranks(self) -> set[int]:
        return {wait.rank for wait in self.waits}

    @property
    def seconds(self) -> float:
        return max(wait.seconds for wait in self.waits)

    @property
    def is_mismatch(self) -> bool:
        # The rank that brought more may have finished, and gone on.
        is_aborting = any(wait.is_aborting for wait in self.waits)
        return is_aborting or len({(wait.operation, wait.values) for wait in self.waits}) > 1

    @property
    def is_hopeless(self) -> bool:
        return self.is_mismatch or self.is_deadlock

    def places(self) -> dict[str, list[int]]:
        ranks = collections.defaultdict(list)
        for wait in self.waits:
            values = f" of {wait.values}" * bool(wait.values and self.is_mismatch)
            ranks[f"{wait.operation}{values}, at {wait.line}"].append(wait.rank)
        return ranks

    def describe(self) -> str:
        title, has = self.waits[0].title, "has" if len(self.ranks) == 1 else "have"
        awaited = name_ranks(self.absent) if self.absent else "ranks on other hosts"
        lines = [
            f"The ranks disagree on {title}, so it cannot finish:"
            if self.is_mismatch
            else f"{name_ranks(self.ranks).capitalize()} {has} waited {self.seconds:.0f} s for "
            f"{awaited}, in {title}:",
            *(f"  {name_ranks(r).capitalize()}: {place}" for place, r in self.places().items()),
        ]
        if aborting := [wait.rank for wait in self.waits if wait.is_aborting]:
            lines.append(
                f"The backend aborts {name_ranks(aborting)}, as it does when a peer brings "
                "a larger size or a wider type."
            )
        if self.elsewhere and not self.is_mismatch:
            lines.append(
                f"Other hosts have {len(self.elsewhere)} of its ranks. Any that no host's log "
                f"shows in {title} is absent."
            )
        return "\n".join(lines)


def find_stalls(progress: Mapping[int, Progress | None], world_size: int) -> list[Stall]:
    """`progress` has every rank of this host. One that is silent has None, and waits for nobody."""
    known = {rank: each for rank, each in progress.items() if each}
    # Replicas that share a process are one rank to a library, and their first stands for them.
    firsts = {id(each): rank for rank, each in reversed(known.items())}.values()
    numbered = [(known[rank].library_rank, rank) for rank in firsts]
    ours = {theirs: rank for theirs, rank in numbered if theirs is not None}
    is_one_world = len(ours) == sum(theirs is not None for theirs, _ in numbered)
    by_place = collections.defaultdict(list)
    for rank, each in known.items():
        for wait in each.waits:
            if wait.members is None and wait.rank == rank:
                by_place[wait.scope, wait.number].append(wait)
            elif wait.members and is_one_world and rank in firsts:
                by_place[wait.scope, wait.number].append(wait._replace(rank=rank))
    stalls = []
    for (scope, number), waits in by_place.items():
        stall = Stall(waits, set(), set())
        if (members := waits[0].members) is None:
            stall.elsewhere = {*range(world_size)} - progress.keys()
            listed = progress.keys() if waits[0].absent is None else waits[0].absent
            stall.absent = {*listed} - stall.ranks
        else:
            # A silent rank has not said which it is to its library. That is nearly always our rank.
            silent = progress.keys() - ours.values() - (known.keys() - firsts)
            local = {ours.get(each, each) for each in members if each in ours or each in silent}
            stall.elsewhere = {each for each in members if each not in ours and each not in silent}
            counts = {rank: each.counts.get(scope) for rank, each in known.items()}
            stall.absent = {r for r in local - stall.ranks if (counts.get(r) or 0) < number}
        if stall.absent or stall.elsewhere or stall.is_mismatch:
            stalls.append(stall)
    _mark_deadlocks([stall for stall in stalls if stall.seconds >= _SECONDS_OF_DEADLOCK])
    return sorted(stalls, key=lambda stall: -stall.seconds)


def _mark_deadlocks(stalls: list[Stall]) -> None:
    """What remains, after dropping each whose absent ranks are in no other, waits in a circle."""
    while True:
        waiting = ranks_in(stalls)
        remaining = [stall for stall in stalls if stall.absent & waiting]
        if len(remaining) == len(stalls):
            break
        stalls = remaining
    for stall in stalls:
        stall.is_deadlock = True


def ranks_in(stalls: Iterable[Stall]) -> set[int]:
    return {rank for stall in stalls for rank in stall.ranks}

"""torch's flight recorder, which notes the last 2,000 collectives. It is read from any thread."""

import json
import math
import sys
from typing import Any, NamedTuple

# gloo and NCCL each have a recorder of their own.
_DUMPS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
# Those to which every rank must bring as many values, of one type.
_UNIFORM = ("all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base")

_earlier: set[str] = set()  # The streams of groups that are gone.


class Collective(NamedTuple):
    stream: str  # Its key in `status`, which means nothing to another process.
    group: str  # Its name.
    backend: str
    number: int  # In that group and backend. Point-to-point calls are not counted.
    operation: str
    values: str  # Empty unless the ranks must agree on it.
    begun_at: float  # As from time.time().
    is_finished: bool


def _read(with_entries: bool) -> dict[str, dict[str, Any]]:
    """Empty where torch has no recorder."""
    c10d = sys.modules["torch"]._C._distributed_c10d
    names = filter(lambda name: hasattr(c10d, name), _DUMPS)
    return {name: json.loads(getattr(c10d, name)(with_entries)) for name in names}


def is_on() -> bool:
    return bool(_earlier or status())


def status() -> dict[str, tuple[int, int]]:
    """For each backend of each group, numbers that change when a collective begins and when one
    ends. This takes microseconds.
    """
    return {
        f"{name} {key}": (
            int(each["last_enqueued_collective"]),
            int(each["last_completed_collective"]),
        )
        for name, dump in _read(with_entries=False).items()
        for key, each in dump.get("pg_status", {}).items()
        if f"{name} {key}" not in _earlier
    }


def collectives() -> list[Collective]:
    """Oldest first. This takes 50 ms."""
    return [
        _collective(stream, entry)
        for name, dump in _read(with_entries=True).items()
        for entry in dump.get("entries", ())
        if not entry["is_p2p"] and (stream := f"{name} {entry['pg_id']}") not in _earlier
    ]


def forget_groups() -> None:
    """For when a new default group is made. It and its subgroups get the names of earlier ones."""
    _earlier.update(status())


def _collective(stream: str, entry: dict[str, Any]) -> Collective:
    backend, _, operation = entry["profiling_name"].partition(":")
    return Collective(
        stream,
        entry["process_group"][0],
        backend,
        entry["collective_seq_id"],
        operation,
        _values(entry, backend, operation),
        entry["time_created_ns"] / 1e9,
        entry["retired"] or entry["state"] == "completed",
    )


def _values(entry: dict[str, Any], backend: str, operation: str) -> str:
    if operation not in _UNIFORM and (backend, operation) != ("gloo", "all_gather"):
        return ""
    count = sum(map(math.prod, entry["input_sizes"]))
    return f"{count} {'/'.join(sorted({*entry['input_dtypes']}))} value{'s' * (count != 1)}"


_cached: tuple[object, list[Collective]] = None, []


def current() -> list[Collective]:
    """The same, and quick while no collective has begun or ended."""
    global _cached
    if (now := status()) != _cached[0]:
        _cached = now, collectives()
    return _cached[1]

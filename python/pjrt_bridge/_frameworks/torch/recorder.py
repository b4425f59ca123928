"""torch's flight recorder, which notes the last 2,000 collectives. It is read from any thread."""

import json
import math
import sys
from typing import Any, NamedTuple

# gloo and NCCL each have a recorder of their own.
_DUMPS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
# Those to which every rank must bring as many values, of one type.
_UNIFORM = ("all_reduce", "broadcast", "reduce")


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
    }


def collectives() -> list[Collective]:
    """Oldest first, without those of a group whose name a later one has. This takes 50 ms."""
    found = []
    for name, dump in _read(with_entries=True).items():
        entries = [each for each in dump.get("entries", ()) if not each["is_p2p"]]
        latest = {each["process_group"][0]: each["pg_id"] for each in entries}
        for entry in entries:
            if latest[group := entry["process_group"][0]] == entry["pg_id"]:
                backend, _, operation = entry["profiling_name"].partition(":")
                found.append(
                    Collective(
                        f"{name} {entry['pg_id']}",
                        group,
                        backend,
                        entry["collective_seq_id"],
                        operation,
                        _values(entry, backend, operation),
                        entry["time_created_ns"] / 1e9,
                        entry["retired"] or entry["state"] == "completed",
                    )
                )
    return found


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

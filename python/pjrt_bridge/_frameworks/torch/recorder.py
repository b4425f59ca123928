"""torch's flight recorder, which notes every collective. It is read from any thread."""

import json
import sys
from typing import Any

# gloo and NCCL each have a recorder of their own.
_DUMPS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")


def _read(with_entries: bool) -> list[dict[str, Any]]:
    """Empty where torch has no recorder."""
    c10d = sys.modules["torch"]._C._distributed_c10d
    dumps = (getattr(c10d, name) for name in _DUMPS if hasattr(c10d, name))
    return [json.loads(dump(includeCollectives=with_entries)) for dump in dumps]


def has_unfinished() -> bool:
    return any(
        int(group["last_enqueued_collective"]) > int(group["last_completed_collective"])
        for dump in _read(with_entries=False)
        for group in dump.get("pg_status", {}).values()
    )

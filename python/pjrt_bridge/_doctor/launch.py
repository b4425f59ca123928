"""The launch that proves the launcher: two workers on this host's CPU, and an exchange."""

import uuid

import pjrt_bridge as pb
from pjrt_bridge import _job_variables
from pjrt_bridge._launcher.system import variables

_REPORT = "No job would start here either. If the message names no cause, report this output."


def _gather_ranks(rank: int) -> list[int]:
    return pb.all_gather(rank)


def prove(seconds: float) -> dict[str, str]:
    """Facts, which have "problem" and "hint" unless it worked."""
    alone = _job_variables.only_task(0, 1, str(uuid.uuid4()))  # Whatever job the doctor runs in.
    try:
        with variables.changed_environment(alone, {"PJRT_BRIDGE_KEEP_WARM": None}):
            gathered = pb.spawn(_gather_ranks, accelerator="cpu", devices=2, timeout=seconds)
    except pb.Error as error:
        return {"problem": f"{error.code.name}: {error.message}", "hint": error.hint or _REPORT}
    except Exception as error:
        return {"problem": repr(error), "hint": _REPORT}
    if gathered != [[0, 1]] * 2:
        return {"problem": f"Two workers gathered {gathered} as their ranks.", "hint": _REPORT}
    return {"workers": "2 started on the CPU, made an exchange and returned results"}

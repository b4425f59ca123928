"""Has the hosts of a launch agree, in torch's store, before they form a group."""

import os
from collections.abc import Mapping
from typing import Any

# Set in the workers of a launch across hosts. See `Card` in csrc/job/exchange/meeting.h.
LAUNCH_IDENTITY = "PJRT_BRIDGE_LAUNCH_ID"
AGENT_SERVES = "TORCHELASTIC_USE_AGENT_STORE"


def served_by_torchrun(environment: Mapping[str, str] = os.environ) -> bool:
    """Whether the job's store is torchrun's, which outlives a launch and a restart."""
    return environment.get(AGENT_SERVES) == "True"


def keep_launches_apart(distributed: Any) -> None:
    if LAUNCH_IDENTITY in os.environ:
        from pjrt_bridge._frameworks.torch import job_store

        job_store.agree_in_rendezvous(os.environ.get("MASTER_PORT", ""))

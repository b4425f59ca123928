"""The variables that say whose a job's store is."""

import os
from collections.abc import Mapping

# Set in the workers of a launch across hosts. See `Card` in csrc/job/exchange/meeting.h.
LAUNCH_IDENTITY = "PJRT_BRIDGE_LAUNCH_ID"
AGENT_SERVES = "TORCHELASTIC_USE_AGENT_STORE"


def served_by_torchrun(environment: Mapping[str, str] = os.environ) -> bool:
    """Whether the job's store is torchrun's, which outlives a launch and a restart."""
    return environment.get(AGENT_SERVES) == "True"

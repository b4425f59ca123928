"""The variables in which torchrun tells a worker about restarts. We use the same."""

import os
from collections.abc import Mapping

RESTART_COUNT = "TORCHELASTIC_RESTART_COUNT"
MAX_RESTARTS = "TORCHELASTIC_MAX_RESTARTS"


def restart_count(environment: Mapping[str, str] = os.environ) -> int:
    text = environment.get(RESTART_COUNT, "").strip()
    return int(text) if text.isdecimal() else 0

"""The variables that describe a job to its workers. Most are torchrun's, and we give the same."""

import os
import signal
from collections.abc import Mapping

RUN_ID = "TORCHELASTIC_RUN_ID"
RESTART_COUNT = "TORCHELASTIC_RESTART_COUNT"
MAX_RESTARTS = "TORCHELASTIC_MAX_RESTARTS"
# Set in the workers of a launch across hosts. See `Card` in csrc/job/exchange/meeting.h.
LAUNCH_IDENTITY = "PJRT_BRIDGE_LAUNCH_ID"
AGENT_SERVES = "TORCHELASTIC_USE_AGENT_STORE"
# torchrun has handlers for these, so its workers never inherit that they are ignored.
HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def restart_count(environment: Mapping[str, str] = os.environ) -> int:
    text = environment.get(RESTART_COUNT, "").strip()
    return int(text) if text.isdecimal() else 0


def in_bus_order(accelerator: str, environment: Mapping[str, str | None]) -> dict[str, str]:
    """Variables that number GPUs by the bus, for a launch that takes any free one. In the default
    order, on a host with several models, only the driver knows which GPU an index means.
    """
    is_chosen = environment.get("CUDA_DEVICE_ORDER") or environment.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if accelerator == "cuda" and not is_chosen else {}


def only_task(host_index: int, host_count: int, run_id: str) -> dict[str, str]:
    """Those of a process that is its host's one task. They override a scheduler's."""
    return {
        **dict.fromkeys(("RANK", "GROUP_RANK"), str(host_index)),
        **dict.fromkeys(("WORLD_SIZE", "GROUP_WORLD_SIZE"), str(host_count)),
        "LOCAL_RANK": "0",
        "LOCAL_WORLD_SIZE": "1",
        AGENT_SERVES: "False",
        RUN_ID: run_id,
    }


def served_by_torchrun(environment: Mapping[str, str] = os.environ) -> bool:
    """Whether the job's store is torchrun's, which outlives a launch and a restart."""
    return environment.get(AGENT_SERVES) == "True"

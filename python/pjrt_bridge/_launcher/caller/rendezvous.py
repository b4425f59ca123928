"""Where a launch's workers meet."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping

from pjrt_bridge._frameworks.torch.stores import LAUNCH_NUMBER, served_by_torchrun
from pjrt_bridge._launcher.caller import ports
from pjrt_bridge._launcher.caller.settings import Settings
from pjrt_bridge._values import EnvironmentChanges, LaunchPlan

_launch_numbers = itertools.count()


@contextlib.contextmanager
def variables(
    plan: LaunchPlan, settings: Settings, environment: Mapping[str, str]
) -> Iterator[EnvironmentChanges]:
    """On one host, an address and a port that is held for the block. Across hosts the plan has
    them. Entered once for each attempt.
    """
    number = {LAUNCH_NUMBER: str(next(_launch_numbers)) if plan.host_count > 1 else None}
    if port := plan.shared_environment.get("MASTER_PORT"):
        if not environment.get("MASTER_PORT", "").strip():
            port = ports.in_turn(int(port))
        if plan.host_index == 0 and not served_by_torchrun(environment):
            ports.check_free(port)
        yield {**number, "MASTER_PORT": port}
        return
    address = settings.env.get("MASTER_ADDR") or ports.loopback()
    if port := settings.env.get("MASTER_PORT"):
        ports.check_free(port)
        yield {**number, "MASTER_ADDR": address, "MASTER_PORT": port.strip()}
        return
    with ports.reserve() as free_port:
        yield {**number, "MASTER_ADDR": address, "MASTER_PORT": str(free_port)}

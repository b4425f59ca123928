"""Where a launch's workers meet."""

import contextlib
import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Mapping

from pjrt_bridge import native
from pjrt_bridge._exchanges import stores
from pjrt_bridge._job_variables import LAUNCH_IDENTITY, served_by_torchrun
from pjrt_bridge._launcher.control import ports
from pjrt_bridge._launcher.control.settings import Settings
from pjrt_bridge._values import EnvironmentChanges, LaunchPlan

_launch_numbers = itertools.count()


def count_launch(fn: object, args: object) -> Callable[[LaunchPlan], EnvironmentChanges]:
    """Numbers a launch. Call it before any check, so that a refusal on one host leaves the hosts'
    numbers in step. Returns a function from the plan to the variable by which workers recognise
    the same launch on other hosts.
    """
    number = next(_launch_numbers)

    def identity(plan: LaunchPlan) -> EnvironmentChanges:
        return {LAUNCH_IDENTITY: f"{number} {_digest(fn, args)}"} if plan.host_count > 1 else {}

    return identity


def _digest(fn: object, args: object) -> str:
    """Equal on two hosts only for the same call. If it differs, as when an argument's repr has an
    address, the hosts match their launches by number.
    """
    try:
        text = ascii((getattr(fn, "__qualname__", fn), args))
    except Exception:
        text = os.urandom(8).hex()
    return f"{zlib.crc32(text.encode()):x}"


@contextlib.contextmanager
def variables(
    plan: LaunchPlan, settings: Settings, environment: Mapping[str, str]
) -> Iterator[EnvironmentChanges]:
    """On one host, an address and a port that is held for the block. Across hosts the plan has
    them. Entered once for each attempt.
    """
    if port := plan.shared_environment.get("MASTER_PORT"):
        served = stores.for_workers()
        if plan.host_index == 0 and not served_by_torchrun({**environment, **served}):
            ports.check_free(port)
        yield {**served}
        return
    address = settings.env.get("MASTER_ADDR") or native._loopback()
    if port := settings.env.get("MASTER_PORT"):
        ports.check_free(port)
        yield {"MASTER_ADDR": address, "MASTER_PORT": port.strip()}
        return
    with ports.reserve() as free_port:
        yield {"MASTER_ADDR": address, "MASTER_PORT": str(free_port)}

"""Which of a pool's devices a trial gets."""

import dataclasses
import os
from typing import TYPE_CHECKING

from pjrt_bridge import _job_variables, native
from pjrt_bridge._errors import InvalidArgumentError
from pjrt_bridge._launcher.control import claims, planning
from pjrt_bridge._launcher.control.settings import Settings
from pjrt_bridge._values import LaunchPlan

if TYPE_CHECKING:
    from pjrt_bridge.native import _Devices


@dataclasses.dataclass
class Loan:
    devices: list[int]
    claim: claims.Claim


class Lender:
    """One thread at a time may lend or take back. `env` is for every trial."""

    def __init__(self, accelerator: str, devices: "_Devices", settings: Settings) -> None:
        is_free = planning.is_free(devices)
        self.env = {**settings.env}
        selection = native._resolve_with(accelerator, "auto" if is_free else devices, self.env)
        self._name, self._devices = selection.accelerator, selection.devices
        self._per_process = native._fewest_devices(self._name, self.env)
        self.most_at_once = max(len(self._devices) // self._per_process, 1)
        if is_free:
            self.env |= _job_variables.in_bus_order(self._name, {**os.environ, **self.env})
        self.host = claims.HostDevices(self._name, self.env)
        self.takes_free = is_free and bool(self.host.identities)
        self._threads = max(
            len(native._resolve_with("cpu", "all", self.env).devices) // self.most_at_once, 1
        )
        self._idle = {*self._devices}
        self.check_fits(1)
        # So that a bad option, or a warning, comes now and not with each trial.
        first = self.host.choose(self._devices, self._per_process) or []
        request = planning.Request(
            "spawn", accelerator, "free" if is_free else first, 1, None, settings
        )
        self._told = {*request.plan().warnings}
        if not self.takes_free and (warning := self.host.sharing_warning(self._devices)):
            planning.warn(warning)
        self._claim = self.host.claim(() if self.takes_free else self._devices)

    def count_for(self, nprocs: int) -> int:
        return nprocs * self._per_process

    def check_fits(self, nprocs: int) -> None:
        count, total = self.count_for(nprocs), len(self._devices)
        if not self.host.choose(self._devices, count):
            why = ", of which no such set forms a group" * (count <= total)
            raise InvalidArgumentError(
                f"A trial of {count} {self._name} device{'s' * (count > 1)} can never run in this "
                f"pool, which has {total}{why}.",
                "Pass another nprocs, or give the pool more devices.",
            )

    def lend(self, nprocs: int) -> Loan | None:
        if self.takes_free:
            claim = self.host.claim_free([self.count_for(nprocs)])
            return Loan(claim.devices, claim) if claim else None
        idle = [index for index in self._devices if index in self._idle]
        chosen = self.host.choose(idle, self.count_for(nprocs))
        self._idle.difference_update(chosen or ())
        return Loan(chosen, self._claim) if chosen else None

    def take_back(self, loan: Loan) -> None:
        loan.claim.close() if self.takes_free else self._idle.update(loan.devices)

    def plan(
        self, loan: Loan, nprocs: int, settings: Settings, environment: dict[str, str]
    ) -> LaunchPlan:
        request = planning.Request("spawn", self._name, loan.devices, nprocs, None, settings)
        plan = request.plan_on(
            loan.devices, {**dict.fromkeys(os.environ), **environment, **settings.env}
        )
        for warning in {*plan.warnings} - self._told:
            self._told.add(warning)
            planning.warn(warning)
        # The plan shares out all the host's cores, but other trials need theirs. If the user has
        # set the variable, it is not in the plan.
        if threads := plan.shared_environment.get("OMP_NUM_THREADS"):
            plan.shared_environment["OMP_NUM_THREADS"] = str(min(int(threads), self._threads))
        return plan

    def close(self) -> None:
        self._claim.close()

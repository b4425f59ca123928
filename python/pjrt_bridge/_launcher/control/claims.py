"""Which of this host's devices our launches hold.

A claim is a name bound to an abstract socket. So every user's processes can see it, nothing
listens, and it ends with its process. Each holder binds a name of its own for each device, which
says who it is. To take a free device it must also win that device's one shared name.
"""

import contextlib
import os
import re
import socket
import weakref
from collections.abc import Iterable, Mapping, Sequence

from pjrt_bridge import native
from pjrt_bridge._errors import DeadlineExceededError
from pjrt_bridge._launcher.system import proc

_NAME = re.compile(r"pjrt-claim/(\d{1,9})/\w+/(.+)")
_LONGEST_COMMAND = 60

_live: weakref.WeakSet["Claim"] = weakref.WeakSet()


class Claim:
    def __init__(self) -> None:
        self.devices: list[int] = []
        self._token = os.urandom(4).hex()  # So that nobody can take its names beforehand.
        self._sockets: list[socket.socket] = []
        _live.add(self)

    def win(self, identity: str) -> bool:
        return self._bind(f"pjrt-device/{identity}")

    def announce(self, index: int, identity: str) -> None:
        self.devices.append(index)
        self._bind(f"pjrt-claim/{os.getpid()}/{self._token}/{identity}")

    def _bind(self, name: str) -> bool:
        bound = socket.socket(socket.AF_UNIX)
        try:
            bound.bind(f"\0{name}")
        except OSError:
            bound.close()
            return False
        self._sockets.append(bound)
        return True

    def close(self) -> None:
        while self._sockets:
            self._sockets.pop().close()


class HostDevices:
    """One accelerator's, by their indices in a launch with the extra variables `env`."""

    def __init__(self, accelerator: str, env: Mapping[str, str | None]) -> None:
        self._accelerator = accelerator
        self._env = env
        # Virtual devices have none, and are never scarce.
        self.identities = native._device_identities(accelerator, env) if accelerator else []

    def holders(self) -> dict[int, set[int]]:
        """The pids of the callers whose launches hold each."""
        indices = {identity: index for index, identity in enumerate(self.identities)}
        held: dict[int, set[int]] = {}
        for name in proc.abstract_sockets() if indices else ():
            if (claim := _NAME.fullmatch(name)) and claim[2] in indices:
                held.setdefault(indices[claim[2]], set()).add(int(claim[1]))
        return held

    def occupants(self) -> dict[int, set[int]]:
        """The `holders`, or for a device that has none, other programs that compute on it."""
        users = native._device_users(self._accelerator, self._env) if self.identities else []
        return {index: {*pids} for index, pids in enumerate(users) if pids} | self.holders()

    def choose(self, among: Sequence[int], count: int) -> list[int] | None:
        """`count` of the devices `among`, which can form one launch. None if no such set exists."""
        if len(among) < count:
            return None
        groups = native._device_groups(self._accelerator, self._env, count)
        if groups is None:
            return [*among[:count]]
        return next((group for group in groups if {*among}.issuperset(group)), None)

    def claim(self, devices: Iterable[int]) -> Claim:
        """Claims the devices, even if another launch holds them."""
        claim = Claim()
        for index in devices:
            if index < len(self.identities):
                claim.win(self.identities[index])
                claim.announce(index, self.identities[index])
        return claim

    def claim_free(self, counts: Sequence[int]) -> Claim | None:
        """Claims as many free devices as the first of `counts` that can be had, if any can."""
        taken = self.occupants()
        free = [index for index in range(len(self.identities)) if index not in taken]
        while chosen := next(filter(None, (self.choose(free, count) for count in counts)), None):
            with contextlib.ExitStack() as on_loss:
                claim = on_loss.enter_context(contextlib.closing(Claim()))
                lost = next((n for n in chosen if not claim.win(self.identities[n])), None)
                if lost is None:
                    for index in chosen:
                        claim.announce(index, self.identities[index])
                    on_loss.pop_all()
                    return claim
            free.remove(lost)
        return None

    def describe(self, occupants: Mapping[int, Iterable[int]]) -> str:
        by_pids: dict[tuple[int, ...], list[str]] = {}
        for index, pids in sorted(occupants.items()):
            by_pids.setdefault(tuple(sorted(pids)), []).append(f"{self._accelerator}:{index}")
        return " ".join(
            f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} held by "
            f"{' and '.join(map(name_process, pids))}."
            for pids, names in by_pids.items()
        )

    def sharing_warning(self, devices: Sequence[int]) -> str | None:
        """A warning if another launch holds any of `devices`, though enough others are free."""
        if not (shared := {n: pids for n, pids in self.holders().items() if n in devices}):
            return None
        free = sorted({*range(len(self.identities))} - self.occupants().keys())
        if not (others := self.choose(free, len(devices))):
            return None
        return (
            f"This launch shares its devices with another: {self.describe(shared)} For devices of "
            f'its own, pass devices="free" (`--devices free`), or devices={others}.'
        )

    def waiting_message(self, count: int) -> str:
        wanted = f"{count} free {self._accelerator} device{'s' * (count > 1)}"
        occupants = self.occupants()
        is_own = any(os.getpid() in pids for pids in occupants.values())
        advice = " If an earlier group or pool of yours is done, close it." * is_own
        return f"{wanted}, of {len(self.identities)}. {self.describe(occupants)}{advice}".strip()


def too_late(waiting_message: str) -> DeadlineExceededError:
    return DeadlineExceededError(
        f"The timeout passed while waiting for {waiting_message}",
        "The timeout includes that wait: raise it, or ask for fewer devices.",
    )


def pause() -> float:
    """Seconds between looks for free devices. Random, so two waiters do not keep colliding."""
    return 0.25 + os.urandom(1)[0] / 1024


def name_process(pid: int) -> str:
    """It may be another user's, whose command line is not safe to print as it is."""
    if pid == os.getpid():
        return f"this process (pid {pid})"
    command = " ".join(os.path.basename(word) for word in proc.title(pid)) if pid else ""
    command = "".join(each if each.isprintable() else "?" for each in command[:_LONGEST_COMMAND])
    return f"pid {pid}{f' ({command})' * bool(command)}" if pid else "a process that we cannot see"


def _forget_parents_claims() -> None:
    for claim in [*_live]:
        claim.close()


os.register_at_fork(after_in_child=_forget_parents_claims)

"""Freeing ranks from torch's collectives. `c10d` is `torch.distributed.distributed_c10d`."""

import contextlib
import os
import re
import socket
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pjrt_bridge._frameworks.framework import required
from pjrt_bridge._frameworks.torch import groups, recorder

cuts = 0  # How many of this process's calls have been cut short.
_broken: weakref.WeakSet[Any] = weakref.WeakSet()  # Default groups.

_GLOO_THREAD = "gloo_tcp_loop"
_LOOKS_AT_THREAD = 100


def note_cut() -> None:
    global cuts
    cuts += 1


def count_collectives(c10d: Any) -> dict[str, tuple[int, int]]:
    latest = {(each.group, each.backend): each.number for each in recorder.current()}
    counts = {}
    for group, name in groups.live(c10d).items():
        try:
            calls = required(group, "_get_sequence_number_for_group")()
        except RuntimeError:  # Its backend does not count.
            calls = 0
        # That counts sends and receives too, so ranks may differ in it though they are in step.
        recorded = sum(number for (each, _), number in latest.items() if each == name)
        begun = recorded if recorder.is_on() else calls
        counts[f"{name} {c10d.get_process_group_ranks(group)}"] = group.size(), begun
    return counts


def is_from_backend(error: BaseException) -> bool:
    """After an error of its own, such as a timeout, a backend has closed its connections."""
    kinds = (kind.__name__ for kind in type(error).__mro__)
    return "DistBackendError" in kinds or (type(error) is RuntimeError and "/gloo/" in str(error))


def is_broken(c10d: Any) -> bool:
    return c10d.group.WORLD in _broken


def break_groups(c10d: Any) -> None:
    if (world := c10d.group.WORLD) is None:
        return
    _broken.add(world)
    uses_nccl = "nccl" in str(c10d.get_backend())
    # Aborting a gloo group frees nobody, but a lost connection fails both of its ends at once.
    for descriptor in _gloo_descriptors():
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as each:
            if not each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                each.shutdown(socket.SHUT_RDWR)
    if uses_nccl:
        required(c10d, "_abort_process_group")()


def _gloo_descriptors() -> Iterator[int]:
    """The sockets that gloo's threads watch, and so none of the program's own."""
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if (thread / "comm").read_text(errors="replace").strip() == _GLOO_THREAD:
                yield from filter(_is_socket, _watched_by(thread))


def _is_socket(descriptor: int) -> bool:
    return Path(f"/proc/self/fd/{descriptor}").is_socket()


def _watched_by(thread: Path) -> list[int]:
    """It spends nearly all its time in epoll_wait(), whose first argument lists them."""
    for _ in range(_LOOKS_AT_THREAD):
        call = (thread / "syscall").read_text().split()
        if call[0].isdecimal():
            with contextlib.suppress(OSError):
                listing = Path(f"/proc/self/fdinfo/{int(call[1], 16)}").read_text()
                if watched := re.findall(r"(?m)^tfd:\s*(\d+)", listing):
                    return [*map(int, watched)]
        time.sleep(0.001)
    return []


def before_forward(act: Callable[[], None]) -> Callable[[], None] | None:
    """Calls `act` before each DDP forward pass. Returns what undoes that, or None without DDP.

    A rank that stops there has finished its last step. Its peers finish that step too, and
    cannot finish the next, so all have the same weights.
    """
    if not groups.ddp_modules:
        return None
    torch = sys.modules["torch"]

    def hook(module: object, inputs: object) -> None:
        if isinstance(module, torch.nn.parallel.DistributedDataParallel):
            act()

    remove: Callable[[], None] = torch.nn.modules.module.register_module_forward_pre_hook(
        hook
    ).remove
    return remove

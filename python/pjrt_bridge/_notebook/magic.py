"""`%%ranks` in the notebook's own process."""

import itertools
import re
from typing import Any

from pjrt_bridge._errors import InvalidArgumentError
from pjrt_bridge._launcher.api.group import Group
from pjrt_bridge._launcher.api.tracebacks import without_our_frames
from pjrt_bridge._launcher.system.stack_text import name_ranks
from pjrt_bridge._notebook import cell

_numbers = itertools.count(1)


def register(shell: Any) -> None:
    @without_our_frames
    def ranks(line: str, source: str) -> None:
        """%%ranks GROUP [RANKS]

        Runs the cell on the replicas of a pjrt_bridge.Group, with each one's pjrt_bridge.state() as
        its globals. RANKS, such as 0 or 0,2 or 0-3, are by default all.
        """
        name, chosen = re.split(r"[\s,]+|$", line.partition("#")[0].strip(), maxsplit=1)
        group = shell.user_ns.get(name)
        if not isinstance(group, Group):
            raise InvalidArgumentError(
                f"{name} is not a pjrt_bridge.Group." if name else "%%ranks names no group.",
                "Run `group = pjrt_bridge.Group()`, and then begin the cell with `%%ranks group`.",
            )
        title = f"<%%ranks #{next(_numbers)}>"
        _show(group.run(cell.run, (source, title), ranks=chosen or None))

    shell.register_magic_function(ranks, "cell")


def _show(results: list[tuple[int, cell.Shown | None]]) -> None:
    from IPython.display import publish_display_data

    by_value: dict[cell.Shown, list[int]] = {}
    for rank, shown in results:
        if shown:
            by_value.setdefault(shown, []).append(rank)
    for shown, ranks in by_value.items():
        gap = "\n" if "\n" in shown.text else " "
        publish_display_data({"text/plain": f"[{name_ranks(ranks)}]{gap}{shown.text}"})  # type: ignore[no-untyped-call]

"""Which of a held library's lazy modules are safe to hold too.

Nobody has vouched for each of them, and a job imports them at any time. So one must depend on
nothing, say nothing, bring no other library, and be the same in two processes.
"""

import functools
import sys
import uuid
from collections.abc import Callable

from pjrt_bridge._launcher.system import imports
from pjrt_bridge._launcher.template import hazards, step, trials
from pjrt_bridge._launcher.template.dependencies import Dependencies

_PLAIN = (str, bytes, int, float, uuid.UUID)


def screen(
    names: list[str], known: Dependencies, is_unwanted: Callable[[], bool]
) -> tuple[list[str], set[str]]:
    """Returns the names before the first unsafe one, and that one with the modules it brought."""
    first, second = trials.run([functools.partial(_try, names, known)] * 2, is_unwanted)
    if is_unwanted():  # The trials were cut short, which says nothing of the modules.
        return [], set()
    for index, name in enumerate(names):
        ours, theirs = ([*reports[index:], None][0] for reports in (first, second))
        if not ours or ours != theirs or ours[1] is None:
            return names[:index], {name, *(ours[0] if ours else ())}
    return names, set()


def _try(names: list[str], known: Dependencies, report: trials.Report) -> None:
    """Reports each name's new modules, with a digest of their values, or None if it is unsafe."""
    packages = {*map(imports.package_of, sys.modules)}
    for name in names:
        before = {*sys.modules}
        try:
            taken, found = step.take(name, known, set()) if name not in before else (None, None)
        except (step.UnsafeError, ModuleNotFoundError):
            return report(({*sys.modules} - before, None))
        modules = taken.modules if taken else {}
        if taken and found:
            relative = [file for file in found.files if not file.startswith("/")]
            reads = taken.read or taken.prefixes or found.surroundings or relative
            is_new = {*map(imports.package_of, modules)} - packages
            if (
                reads
                or taken.written
                or taken.printed
                or any(taken.drawn)
                or is_new
                or hazards.generator_in(modules)
            ):
                return report(({*modules}, None))
        values = (v for each in modules.values() for v in getattr(each, "__dict__", {}).values())
        report(({*modules}, hash(tuple(value for value in values if type(value) in _PLAIN))))
    return None

"""A job may import a library that we do not know before one that the template holds. This tries
that in forks, to see whether the first would have changed how the second is imported.
"""

import builtins
import functools
import importlib.machinery
import os
import re
import sys
import time
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pjrt_bridge import _frameworks, native
from pjrt_bridge._launcher.system import imports, variables
from pjrt_bridge._launcher.template import reads, step, trials
from pjrt_bridge._launcher.template.dependencies import Dependencies
from pjrt_bridge._launcher.wire import arrival
from pjrt_bridge._launcher.wire.forecast import Event, Kind, LeftOut
from pjrt_bridge._launcher.wire.messages import Needs
from pjrt_bridge._launcher.wire.steps import Bequest

# A module that sets one of these anew has filled a cache or counted, and has patched nothing.
_STATE = (type(None), bool, int, float, dict, list, set)
# They bring standard modules up to date, and the held libraries import them too.
_BACKPORTS = ("typing_extensions", "exceptiongroup")
# Each of Hugging Face's libraries gives loggers its own copy of these.
_SHARED_NAMES = ("warning_advice", "warning_once", "info_once")


class _Circumstances:
    """What a verdict depends on."""

    def __init__(self, found: reads.Reads, needs: Needs, directory: int) -> None:
        self._variables, self._files = [*found.variables], native._FileStamps()
        self._setting = self._setting_of(needs, directory)
        for file in found.files:
            self._files.add(file, directory)

    def _setting_of(self, needs: Needs, directory: int) -> object:
        return [*map(_environment(needs).get, self._variables)], os.fstat(directory).st_ino

    def hold_for(self, needs: Needs, directory: int) -> bool:
        is_alike = self._setting_of(needs, directory) == self._setting
        return is_alike and not self._files.find_changed(directory)


class Rehearsals:
    def __init__(self, known: Dependencies) -> None:
        self._known = known
        self._past: dict[object, tuple[_Circumstances, LeftOut | dict[str, float]]] = {}

    def verdict(
        self,
        events: list[Event],
        bequest: Bequest,
        launch: tuple[Needs, int],
        is_unwanted: Callable[[], bool],
    ) -> LeftOut | dict[str, float]:
        """The first import or change of `sys.path` that harms a held library. If none does, the
        seconds that each unknown package takes to import.
        """
        events = [event for event in events if event.kind not in (Kind.LINE, Kind.UNSURE)]
        suspects = [event.name for event in events if event.kind in (Kind.IMPORT, Kind.PATH)]
        if not suspects or not bequest.steps:
            return {}
        past = self._past.get(key := tuple(events))
        if past and past[0].hold_for(*launch):
            return past[1]
        self._known.add_modules(event.name for event in events if event.kind is Kind.IMPORT)
        last = max(index for index, event in enumerate(events) if event.kind is Kind.PRELOAD)
        runs = [(events, bequest)]
        # A library may refuse to be imported after a held one. Hiding the held one would get past
        # that check though the conflict remains, so a second trial hides nothing.
        if any(event.kind is Kind.IMPORT for event in events[:last]):
            runs.append((events[:last], bequest._replace(steps=[], visible=0)))
        plays = [functools.partial(_play, *each, self._known, *launch) for each in runs]
        outcomes = trials.run([*plays], is_unwanted)
        for reports in outcomes:
            if reports[-1:] != [None]:
                name = [suspects[0], *(each for each in reports if isinstance(each, str))][-1]
                return LeftOut(name, "it crashed or hung beside the preloaded libraries")
        verdicts = [reports[-2][0] for reports in outcomes]
        verdict = next((each for each in verdicts if isinstance(each, LeftOut)), verdicts[0])
        found = outcomes[0][-2][1]
        if isinstance(verdict, LeftOut):
            verdict = verdict._replace(read=tuple(found.variables))
        self._past[key] = _Circumstances(found, *launch), verdict
        return verdict


def _environment(needs: Needs) -> dict[str, str]:
    """The first worker's variables, without those to reach its peers or take its place in MPI."""
    counts = {
        name: value for name, value in needs.varying.items() if re.search("RANK|WORLD_SIZE", name)
    }
    return {
        n: v
        for n, v in (needs.environment | counts).items()
        if not re.match("PMI|OMPI_|PALS_|MASTER_", n)
    }


def _play(
    events: Sequence[Event],
    bequest: Bequest,
    known: Dependencies,
    needs: Needs,
    directory: int,
    report: trials.Report,
) -> None:
    """Reports each suspect as it begins, and then the verdict and what was read."""
    os.fchdir(directory)
    variables.replace_environment(_environment(needs))
    sys.path[:], sys.argv = needs.sys_path, reads.Arguments(needs.argv)
    with step.watching(step.Gate("", known, may_run_own_code=True), watch := reads.ReadLog()):
        verdict = _judge(events, bequest, report)
    found = watch.reads
    found.variables = {name: readers for name, readers in found.variables.items() if any(readers)}
    report((verdict, found))


def _judge(
    events: Sequence[Event], bequest: Bequest, report: trials.Report
) -> LeftOut | dict[str, float]:
    has_unknown = bequest.steps and any(event.kind is Kind.IMPORT for event in events)
    modules = {**sys.modules} if has_unknown else {}
    bequest.hide()
    held = arrival.Arrival(bequest)
    held.begin()
    _frameworks.arrive(modules)
    linked = {id(link.after) for each in bequest.steps for link in each.links}
    bindings = [*_bindings(modules)]
    surroundings, seconds = _surroundings(), dict[str, float]()
    suspect = next(each.name for each in events if each.kind in (Kind.IMPORT, Kind.PATH))
    changed_by = dict[str, str]()  # By variable, the library that changed it.
    try:
        for event in events:
            before, started = dict(os.environ), time.monotonic()
            if event.kind in (Kind.IMPORT, Kind.PATH):
                report(suspect := event.name)
            if event.kind is Kind.SET:
                os.environ[event.name] = event.value or ""
            elif event.kind is Kind.DEFAULT:
                os.environ.setdefault(event.name, event.value or "")
            elif event.kind is Kind.PATH:
                sys.path.insert(0, event.name)
            elif event.kind is Kind.IMPORT or (event.kind is Kind.PRELOAD and bequest.steps):
                count = len(sys.modules)
                _import(event.name)
                if event.kind is Kind.IMPORT and len(sys.modules) > count and bequest.steps:
                    package = imports.package_of(event.name)
                    seconds[package] = seconds.get(package, 0) + time.monotonic() - started
                    changed_by |= {n: suspect for n, _ in before.items() ^ os.environ.items()}
                    if harm := _harm(bindings, linked, surroundings):
                        return LeftOut(suspect, f"it {harm}")
        held.reveal(len(bequest.steps))
    except arrival.TooLateError as error:
        reason = f"it changes {error.subject}, on which a later import depends"
        return LeftOut(changed_by.get(error.subject, suspect), reason)
    except step.UnsafeError as error:
        return error.left_out._replace(name=suspect)
    except BaseException as error:
        return LeftOut(suspect, f"beside the preloaded libraries, it raised {error!r}")
    return seconds


def _import(name: str) -> None:
    try:
        imports.perform(name)
    except ModuleNotFoundError as error:  # The job may be ready for that.
        if error.name != name:
            raise


def _bindings(modules: dict[str, Any]) -> Iterator[tuple[str, Any, dict[str, object]]]:
    """Each module and class, by its name, with its namespace and what that now holds."""
    for name, module in modules.items():
        namespace = vars(module) if issubclass(type(module), types.ModuleType) else {}
        classes = (v for v in [*namespace.values()] if issubclass(type(v), type))
        owners = {
            f"{name}.{each.__name__}": vars(each) for each in classes if each.__module__ == name
        }
        for owner, live in {name: namespace, **owners}.items():
            yield owner, live, {k: v for k, v in live.items() if not issubclass(type(v), _STATE)}


def _surroundings() -> dict[str, object]:
    """What an unknown library must leave as it is, each under the reason to give if it does not.

    A finder after `PathFinder` does no harm, since it would never be asked for a held module.
    """
    finders = sys.meta_path[: sys.meta_path.index(importlib.machinery.PathFinder)]
    return {
        "hooks imports": (finders, [*sys.path_hooks]),
        "changes directory": os.stat(".")[1:3],
        "adds to the built-in names": {name for name in vars(builtins) if not name.startswith("_")},
    }


def _harm(
    bindings: list[tuple[str, Any, dict[str, object]]], linked: set[int], before: dict[str, object]
) -> str | None:
    for owner, live, held in bindings:
        for key, value in held.items():
            now = live.get(key, value)
            if (
                now is not value
                and id(now) not in linked
                and not (type(now) is str and now == value)
            ):
                if key in _SHARED_NAMES or str(getattr(now, "__module__", "")).startswith(
                    _BACKPORTS
                ):
                    continue
                return f"patches {owner}.{key}"
    return next((what for what, now in _surroundings().items() if now != before[what]), None)

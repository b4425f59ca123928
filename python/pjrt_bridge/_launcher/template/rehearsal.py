"""Whether the libraries that a job imports among the held ones, and that we do not know, let those
be as they would be in a fresh worker.
"""

import functools
import importlib.machinery
import os
import sys
import time
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher import imports, variables
from pjrt_bridge._launcher.template import trials
from pjrt_bridge._launcher.template.dependencies import Dependencies
from pjrt_bridge._launcher.template.step import Gate, UnsafeError
from pjrt_bridge._launcher.wire.forecast import Event, Kind, LeftOut
from pjrt_bridge._launcher.wire.messages import Needs
from pjrt_bridge._launcher.wire.steps import Bequest
from pjrt_bridge._launcher.worker import arrival

# A module that sets one of these anew has filled a cache or counted, and has patched nothing.
_STATE = (type(None), bool, int, float, dict, list, set)


def rehearse(
    events: Sequence[Event],
    bequest: Bequest,
    known: Dependencies,
    launch: tuple[Needs, int],
    is_unwanted: Callable[[], bool],
) -> LeftOut | dict[str, float]:
    """The first that does not, or else the seconds that each package takes."""
    last = max(index for index, event in enumerate(events) if event.kind is Kind.PRELOAD)
    runs = [(events, bequest)]
    # One that refuses to come after a library has a reason, which hiding the library does not end.
    if any(event.kind is Kind.IMPORT for event in events[:last]):
        runs.append((events[:last], bequest._replace(steps=[])))
    seconds: dict[str, float] = {}
    each_run = [functools.partial(_play, *each, known, *launch) for each in runs]
    for index, reports in enumerate(trials.run([*each_run], is_unwanted)):
        if verdicts := [each for each in reports if isinstance(each, LeftOut)]:
            return verdicts[0]
        begun = [each for each in reports if isinstance(each, str)]
        if reports[-1:] != [None]:
            first = next(event.name for event in events if event.kind in (Kind.IMPORT, Kind.PATH))
            return LeftOut([first, *begun][-1], "it crashed or hung beside the preloaded libraries")
        seconds = seconds if index else reports[-2]
    return seconds


def _play(
    events: Sequence[Event],
    bequest: Bequest,
    known: Dependencies,
    needs: Needs,
    directory: int,
    report: trials.Report,
) -> None:
    os.fchdir(directory)
    variables.replace_environment(needs.environment)
    sys.path[:], sys.argv = needs.sys_path, [*needs.argv]
    has_unknown = bequest.steps and any(event.kind is Kind.IMPORT for event in events)
    modules = {**sys.modules} if has_unknown else {}
    bequest.hide()
    held = arrival.Arrival(bequest)
    held.begin()
    _frameworks.arrive(modules)
    linked = {id(link.after) for step in bequest.steps for link in step.links}
    bindings = [*_bindings(modules)]
    sys.meta_path.insert(0, Gate("", known, may_run_own_code=True))  # type: ignore[arg-type]
    surroundings, seconds = _surroundings(), dict[str, float]()
    suspect, changed_by = "", {}  # By variable, the library that changed it.
    try:
        for event in events:
            before, started = dict(os.environ), time.monotonic()
            if event.kind in (Kind.IMPORT, Kind.PATH):
                report(suspect := event.name)
            if event.kind is Kind.SET:
                os.environ[event.name] = event.value or ""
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
                        return report(LeftOut(suspect, f"it {harm}"))
        held.reveal(len(bequest.steps))
    except arrival.TooLateError as error:
        reason = f"it changes {error.subject}, on which a later import depends"
        return report(LeftOut(changed_by.get(error.subject, suspect), reason))
    except UnsafeError as error:
        return report(error.left_out._replace(name=suspect))
    except BaseException as error:
        return report(LeftOut(suspect, f"beside the preloaded libraries, it raised {error!r}"))
    return report(seconds)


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
    """By what it means if that changes. A finder that comes last never sees a held module."""
    finders = sys.meta_path[: sys.meta_path.index(importlib.machinery.PathFinder)]  # type: ignore[arg-type]
    return {"hooks imports": (finders, [*sys.path_hooks]), "changes directory": os.stat(".")[1:3]}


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
                return f"patches {owner}.{key}"
    return next((what for what, now in _surroundings().items() if now != before[what]), None)

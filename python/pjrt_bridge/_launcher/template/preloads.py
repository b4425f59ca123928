"""The libraries that the template holds, and whether they suit a launch.

It holds the imports of its first job's opening, in their order, and never gains a library. After
them comes a tail of those libraries' lazy modules, unless the job could change how they load.
"""

import functools
import gc
import importlib
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator, MutableMapping
from pathlib import Path
from typing import NamedTuple

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher.system import imports, inheritance, variables
from pjrt_bridge._launcher.template import hazards, learning, reads, rehearsal, start_up, step
from pjrt_bridge._launcher.template.dependencies import Dependencies
from pjrt_bridge._launcher.wire.forecast import ANYTHING, Event, Kind, LeftOut
from pjrt_bridge._launcher.wire.lessons import Lessons
from pjrt_bridge._launcher.wire.messages import Needs, Ready, Unfit
from pjrt_bridge._launcher.wire.steps import ABSENT, Bequest, Step

_MOST_REFUSALS = 4  # In one round of learning, since each costs a trial.
_SETS_A_VARIABLE = rb"""environ(?:\[["'](\w+)["']\]\s*=[^=]|\.setdefault\(\s*["'](\w+))"""


class _Plan(NamedTuple):
    events: list[Event]  # Those of the forecast that count.
    left_out: list[LeftOut]
    may_set: set[str]


class Preloads:
    def __init__(self, needs: Needs, directory: int) -> None:
        gc.disable()  # Collecting slows imports, and in a fork it would copy every page it reads.
        os.fchdir(directory)
        sys.argv, sys.path[:] = reads.Arguments(needs.argv), needs.sys_path
        self._known = Dependencies(needs, directory)
        self._is_named = needs.recipe.named is not None
        self.hook = None if self._is_named else start_up.unknown_hook()  # Then workers are fresh.
        self._left_out = needs.left_out
        self._read = {n: needs.environment.get(n) for each in needs.left_out for n in each.read}
        self._known.add_modules(each.name for each in needs.left_out)
        self._steps: list[Step] = []
        self._opening_count = 0
        self._index: dict[str, int] = {}  # By module or `module:name`, the step that it needs.
        self._top_modules: set[str] = set()  # Those of the index.
        self._missing: list[str] = []
        self._companions: list[str] = []
        self._lessons: dict[str, bool] | None = None  # Whether each is yet to be tried.
        self._rehearsals = rehearsal.Rehearsals(self._known)
        self._told: set[object] = set()

    @property
    def packages(self) -> list[str]:
        return sorted({imports.package_of(each.name) for each in self._steps})

    def _plan(self, needs: Needs) -> _Plan:
        forecast = needs.forecast
        may_set = {*forecast.may_set}.union(*map(self._set_by, forecast.libraries))
        unsure = (
            {*needs.varying} | may_set | {e.name for e in forecast.events if e.kind is Kind.UNSURE}
        )
        names = [*(event.name for event in forecast.events), *self._companions]
        left_out = [e for e in self._left_out if e.name in names and e.variable in (None, *unsure)]
        changed = {
            name for name, value in self._read.items() if needs.environment.get(name) != value
        }
        left_out = [each for each in left_out if changed.isdisjoint(each.read)]
        if self.hook:
            reason = f"Python runs the start-up hook {self.hook}, so no worker is a fork"
            return _Plan([], [LeftOut("everything", reason)] * bool(forecast.events), may_set)
        avoided = {each.name for each in left_out}
        if self._is_named:
            events = [
                e for e in forecast.events if avoided.isdisjoint(imports.steps_of(e.name, []))
            ]
        else:
            events = [
                *itertools.takewhile(lambda event: event.name not in avoided, forecast.events)
            ]
        if ANYTHING in may_set and self._companions and not left_out:
            reason = "the job may change what that import does"
            left_out.append(LeftOut(self._companions[0], reason, ANYTHING))
        is_doubtful = left_out and not (self._is_named and avoided.isdisjoint(self._companions))
        return _Plan(events, left_out, may_set | ({ANYTHING} if is_doubtful else set()))

    @functools.cache  # noqa: B019
    def _set_by(self, library: str) -> set[str]:
        """The variables that a library's top-level files set by name, at import or later."""
        top = Path([*self._known.path.locate(library), ""][0])
        files = (
            top.parent.glob("*.py") if top.name == "__init__.py" else [top] * (top.suffix == ".py")
        )
        found = (
            each for file in files for each in re.findall(_SETS_A_VARIABLE, imports.source_of(file))
        )
        return {b"".join(names).decode() for names in found}

    def load(self, needs: Needs, announce: Callable[[str], None]) -> None:
        """For its first launch. Raises UnsafeError."""
        unsure = {*needs.varying}
        for name in _preloads(self._plan(needs).events, os.environ, unsure):
            self._take(name, unsure, announce)
        self._opening_count = len(self._steps)
        companions = (names for key, names in _frameworks.COMPANIONS.items() if key in sys.modules)
        self._companions = [n for names in companions for n in names if n not in sys.modules]
        may_set = self._plan(needs).may_set
        if ANYTHING not in may_set:
            for name in self._companions:
                self._take(name, unsure | may_set, announce)
            self._lessons = None if self._is_named else {}
        self._seal()

    def _take(self, name: str, unsure: set[str], announce: Callable[[str], None]) -> None:
        if self._needed(name) is not None:
            return
        announce(name)
        try:
            taken, found = step.take(name, self._known, unsure)
        except ModuleNotFoundError:
            self._missing.append(name)
        else:
            self._known.add(taken, found)
            if taken.modules or self._is_named:
                self._index |= dict.fromkeys(taken.modules, len(self._steps))
                self._steps.append(taken)
            elif self._steps:
                self._steps[-1].links += taken.links
            self._index |= {
                f"{e.package}:{e.name}": len(self._steps) - 1
                for e in taken.links
                if e.before is ABSENT
            }
        self._index.setdefault(name, len(self._steps) - 1)

    def _needed(self, name: str) -> int | None:
        """The step after which importing it does nothing more, if there is one."""
        module, _, key = name.partition(":")
        is_there = key in getattr(sys.modules.get(module), "__dict__", ())
        return self._index.get(name, self._index.get(module) if is_there else None)

    def _seal(self) -> None:
        self._top_modules = {name for name in self._index if name.isidentifier()}
        self._known.settle()
        inheritance.seal()

    def outdated(self) -> str | None:
        return self._known.outdated() or (hazards.in_this_process() if self._steps else None)

    def difference(self, needs: Needs, directory: int) -> str | None:
        """Why it does not suit a later launch."""
        importlib.invalidate_caches()
        plan, count = self._plan(needs), 0
        environment, unsure = dict(needs.environment), {*needs.varying}

        def differing(held: Step) -> list[str]:
            names = held.differing(
                environment, unsure & held.read.keys() if self._is_named else unsure
            )
            variables.apply_changes(environment, held.written)
            return names

        for name in _preloads(plan.events, environment, unsure):
            if (index := self._needed(name)) is None or index > count:
                return f"it does not hold {name} at that point of the job's imports"
            if index == count:
                count += 1
                if names := differing(self._steps[index]):
                    return f"{names[0]} differs"
        if count != self._opening_count:
            return "it holds other imports than the job's first ones"
        tail, unsure = self._steps[count:], unsure | plan.may_set
        lacks_companions = None in map(self._needed, self._companions)
        if tail if ANYTHING in unsure else lacks_companions:
            return "the job has changed in what it may do before its libraries' lazy imports"
        for name in (name for held in tail for name in differing(held)):
            return f"{name} differs, or the job may set it"
        return self._known.difference(needs, directory)

    def get_ready(
        self, needs: Needs, directory: int, is_unwanted: Callable[[], bool]
    ) -> Ready | Unfit:
        """For a launch that it suits."""
        plan = self._plan(needs)
        events = [*plan.events]
        has_tail = len(self._steps) > self._opening_count
        while events and not has_tail and events[-1].kind is not Kind.PRELOAD:
            events.pop()  # What comes after the last held import cannot change that import.
        bequest = Bequest(self._steps, self._visible(plan), self._known.added_to_path)
        seconds = self._rehearsals.verdict(events, bequest, (needs, directory), is_unwanted)
        if isinstance(seconds, LeftOut):
            return Unfit(f"the job imports {seconds.name}, and {seconds.reason}", left_out=seconds)
        named = self._steps[: self._opening_count] if self._is_named else []
        named = [each for each in named if imports.package_of(each.name) in needs.forecast.too_late]
        too_soon = {
            n: each.name for each in named for n in needs.forecast.may_set if n in each.read
        }
        reasons = *plan.left_out, needs.forecast.too_late, *too_soon
        is_news, held = reasons not in self._told, [(s.name, s.seconds) for s in self._steps]
        self._told.add(reasons)
        return Ready(
            os.getpid(),
            held,
            self._top_modules,
            seconds,
            plan.left_out,
            self._missing,
            too_soon,
            is_news,
        )

    def _visible(self, plan: _Plan) -> int:
        first = itertools.takewhile(lambda e: self._is_named or e.kind is Kind.PRELOAD, plan.events)
        return max((self._index.get(event.name, -1) for event in first), default=-1) + 1

    def bequest(self, needs: Needs) -> Bequest:
        lessons = Lessons() if self._steps and self._lessons is not None else None
        visible = self._visible(self._plan(needs))
        return Bequest(self._steps, visible, self._known.added_to_path, lessons)

    def study(self, lessons: Lessons) -> None:
        if self._lessons is not None:
            self._lessons = dict.fromkeys(lessons.modules(), True) | self._lessons

    def learn(self, is_unwanted: Callable[[], bool]) -> None:
        lessons, count = self._lessons or {}, len(self._steps)
        for _ in range(_MOST_REFUSALS):
            due = [name for name in lessons if lessons[name] and name not in sys.modules]
            if not due or is_unwanted():
                break
            safe, refused = learning.screen(due, self._known, is_unwanted)
            lessons |= dict.fromkeys([*safe, *refused], False)
            for name in safe:
                self._take(name, set(), announce=lambda name: None)
        if len(self._steps) > count:
            self._seal()


def _preloads(
    events: list[Event], environment: MutableMapping[str, str], unsure: set[str]
) -> Iterator[str]:
    """Yields each import, with `environment` and `unsure` as they are when the job comes to it."""
    for kind, name, value in events:
        if kind is Kind.SET:
            environment[name] = value or ""
            unsure.discard(name)
        elif kind is Kind.DEFAULT:
            environment.setdefault(name, value or "")
        elif kind is Kind.UNSURE:
            unsure.add(name)
        elif kind is Kind.PRELOAD:
            yield name

"""The libraries that the template holds: those foreseen for a job, and those that its workers
were seen to import. One that is unsafe is left to the workers, and the others stay.
"""

import contextlib
import gc
import importlib
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator

from pjrt_bridge import _frameworks, native
from pjrt_bridge._frameworks import thread_pools
from pjrt_bridge._launcher import imports
from pjrt_bridge._launcher.system import heap, memory_files
from pjrt_bridge._launcher.template import frames, hazards, reads
from pjrt_bridge._launcher.template.dependencies import Dependencies
from pjrt_bridge._launcher.template.spare import Failure, Spare
from pjrt_bridge._launcher.template.step import Import, Step, UnsafeError
from pjrt_bridge._launcher.wire.lessons import Lessons
from pjrt_bridge._launcher.wire.messages import LeftOut, Needs, Unfit
from pjrt_bridge._launcher.worker import inheritance, leaving, preloaded

# For a module that a worker has imported, and that may wait for its peers when imported here.
_SECONDS_FOR_A_LESSON = 60
_MOST_FAILURES_PER_PACKAGE = 3
_LONGEST_OUTPUT = 1 << 16
# Importing these acts on the terminal, or does a job of its own.
_NEVER = ("readline", "rlcompleter", "this", "antigravity", "__main__", "__mp_main__", imports.OURS)
_COMPANIONS = {name for names in _frameworks.COMPANIONS.values() for name in names}


def _with_parents(names: Iterable[str]) -> list[str]:
    """Each package is a step of its own, so that what it reads is known apart from its modules'."""
    steps: dict[str, None] = {}
    for name in names:
        parts = name.partition(":")[0].split(".")
        steps.update(dict.fromkeys(".".join(parts[: n + 1]) for n in range(len(parts))))
        steps[name] = None
    return [*steps]


def _foreseen(names: Iterable[str]) -> list[Step]:
    return [Step(name, imports.package_of(name)) for name in _with_parents(names)]


class Preloads:
    """Imports happen only while no launch is running, since a spare could not reap its keeper."""

    def __init__(self, needs: Needs, directory: int) -> None:
        gc.disable()  # Collecting slows imports, and in a fork it would copy every page it reads.
        sys.argv = reads.Arguments()
        self.left_out: dict[str, LeftOut] = {}
        # Whether a library has set a variable that one imported for an earlier job had read.
        self.is_out_of_order = False
        self._needs = needs
        self._known = Dependencies(needs, directory)
        self._owners: set[str] = set()
        self._taken: set[str] = set()
        self._lessons: dict[str, Step] = {}
        self._printed = {1: b"", 2: b""}
        self._finalized: set[bytes] = set()
        self._known.adopt(needs, directory)
        self._seal()

    @property
    def packages(self) -> list[str]:
        return sorted(self._owners)

    def outdated(self) -> str | None:
        return self._known.outdated() or (hazards.in_this_process() if self._taken else None)

    def adopt(self, needs: Needs, directory: int) -> Unfit | None:
        """Takes on a launch's surroundings, if they suit what has been imported."""
        importlib.invalidate_caches()
        if difference := self._known.difference(needs, directory):
            return Unfit(difference)
        if unwanted := self._owners - needs.forecast.mentioned:
            return Unfit(f"the job does not import {min(unwanted)}", suits_others=True)
        self._needs = needs
        self._known.adopt(needs, directory)
        return None

    def study(self, lessons: Lessons) -> None:
        for module, owner, changed in lessons:
            self._lessons.setdefault(module, Step(module, owner, changed))

    def due(self) -> list[Step]:
        """What the present launch's job will import that has not been tried."""
        forecast = self._needs.forecast
        learned = [
            step
            for step in self._lessons.values()
            if step.owner in forecast.mentioned or imports.is_standard(step.owner)
        ]
        steps = [*_foreseen([*forecast.certain, *forecast.likely]), *learned]
        return steps if any(map(self._is_due, steps)) else []

    def _is_due(self, step: Step) -> bool:
        if step.name in self._taken or step.name in self.left_out or not step.is_possible():
            return False
        if step.changed is not None and step.name in self._known.attempted:
            return False  # It is optional, and failed in the worker as it has here.
        package = imports.package_of(step.name)
        failures = sum(imports.package_of(name) == package for name in self.left_out)
        if package in (*_NEVER, *self._needs.recipe.forbidden):
            return package == imports.OURS and self._needs.recipe.named is not None
        return failures < _MOST_FAILURES_PER_PACKAGE and (
            self._needs.recipe.named is not None or self._known.path.is_library(package)
        )

    def load(self, steps: list[Step], is_unwanted: Callable[[], bool]) -> None:
        """May return in another process, which is then the template. See `spare`."""
        spare = Spare(is_unwanted)
        try:
            with _captured_output():
                frames.call_with_room(lambda: self._take_all(steps, spare))
        finally:
            with spare.dismissing():
                self._seal()

    def _take_all(self, steps: list[Step], spare: Spare) -> None:
        is_first_round = not self._taken
        for step in steps:  # The list may grow.
            while self._is_due(step):
                if (failure := spare.renew(is_risky=step.name not in _COMPANIONS)) is None:
                    self._take(step, spare, is_first_round)
                elif failure.reason is None:
                    return
                else:
                    steps += self._leave_out(failure)
        for step in steps:
            self._lessons.pop(step.name, None)

    def _take(self, step: Step, spare: Spare, is_first_round: bool) -> None:
        spare.announce(step.name, math.inf if step.changed is None else _SECONDS_FOR_A_LESSON)
        libraries, variables = {*native._loaded_libraries()}, dict(os.environ)
        try:
            found = Import(step, self._needs, self._known).run(spare.pid)
            if overruled := self._overruled(step, found, variables):
                if step.changed is not None:
                    raise UnsafeError(f"{overruled} was set, which another library had read")
                # In a new template the job's own order will hold.
                self.is_out_of_order |= not is_first_round
        except ModuleNotFoundError:
            self.left_out[step.name] = LeftOut(step.name, "there is no such module", True)
            return
        except UnsafeError as error:
            assumed = (each.package for each in _frameworks.ALL if each.is_assumed)
            imported = tuple(package for package in assumed if package in sys.modules)
            spare.hand_over(Failure(step.name, str(error), imported))
        self._known.add(step.name, found)
        self._taken.add(step.name)
        if not imports.is_standard(step.owner):
            self._owners.add(step.owner)
        if self._needs.recipe.named is None and not _frameworks.describes(step.owner):
            self._finalized.update(filter(_is_unknown, {*native._loaded_libraries()} - libraries))
        for number, text in _take_output().items():
            self._printed[number] = (self._printed[number] + text)[:_LONGEST_OUTPUT]
        gc.freeze()

    def _overruled(self, step: Step, found: reads.Reads, before: dict[str, str]) -> str | None:
        """A variable that this step has changed, and an earlier one has read."""
        if _frameworks.describes(step.owner):
            return None
        changed = {name for name in found.written if os.environ.get(name) != before.get(name)}
        return min(changed & self._known.readers.keys(), default=None)

    def _leave_out(self, failure: Failure) -> list[Step]:
        """Returns steps for the frameworks that the failed one had imported."""
        reason = failure.reason or ""
        if (last_words := _take_output()[2]) and not failure.imported and "died" in reason:
            reason += f": {last_words[-1000:].decode(errors='replace').strip()}"
        self.left_out[failure.step] = LeftOut(failure.step, reason)
        package = imports.package_of(failure.step)
        self._known.looked_for.add(package)
        self._known.add_files(self._known.path.locate(failure.step.partition(":")[0]))
        return [Step(name, package) for name in failure.imported]

    def _seal(self) -> None:
        if self._taken:
            thread_pools.find()
        self._known.settle()
        inheritance.seal(self._finalized)
        if self._taken:
            heap.prepare_for_forks()

    def bequest(self) -> preloaded.Bequest:
        """For the present launch's workers."""
        in_order = set()
        for name in _with_parents(self._needs.forecast.certain):
            if name in self.left_out and not self.left_out[name].is_missing:
                break  # Workers import it, and it may set what the later ones have read.
            in_order.add(name)

        def too_soon(readers: dict[str, set[str]]) -> dict[str, str]:
            early = {name: steps - in_order for name, steps in readers.items()}
            return {name: min(steps).replace(":", ".") for name, steps in early.items() if steps}

        return preloaded.Bequest(
            too_soon(self._known.readers),
            too_soon(self._known.scanners),
            self._owners - in_order,
            self._known.added_to_path,
            self._printed,
            Lessons() if self._needs.recipe.named is None else None,
        )


def _is_unknown(library: bytes) -> bool:
    return not any(map(_frameworks.describes, os.fsdecode(library).split("/")[:-1]))


@contextlib.contextmanager
def _captured_output() -> Iterator[None]:
    for number in (1, 2):
        with open(memory_files.create(), "wb") as file:
            os.dup2(file.fileno(), number)
    try:
        yield
    finally:
        silence(1, 2)


def _take_output() -> dict[int, bytes]:
    leaving.flush_streams()
    printed = {}
    for number in (1, 2):
        printed[number] = os.pread(number, _LONGEST_OUTPUT, 0)
        os.ftruncate(number, 0)
        os.lseek(number, 0, os.SEEK_SET)
    return printed


def silence(*descriptors: int) -> None:
    with open(os.devnull, "r+b") as nothing:
        for descriptor in descriptors:
            os.dup2(nothing.fileno(), descriptor)

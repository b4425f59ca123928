"""Which libraries the template should hold for a job, as far as the caller can tell."""

import itertools
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher import imports
from pjrt_bridge._launcher.caller import sources
from pjrt_bridge._launcher.caller.planning import Assignment, warn
from pjrt_bridge._launcher.wire.messages import Forecast, FunctionJob, ProgramJob, ScriptJob


@dataclass
class Choice:
    is_fresh: bool = False  # Whether each worker is a new interpreter, and nothing is preloaded.
    named: tuple[str, ...] | None = None
    forecast: Forecast = field(default_factory=Forecast)
    foreseen: dict[str, str] = field(default_factory=dict)  # See `LaunchOrder.foreseen`.


def choose(assignment: Assignment, sys_path: list[str], environment: dict[str, str]) -> Choice:
    job, preload = assignment.job, assignment.settings.preload
    if preload is False or isinstance(job, ProgramJob):
        return Choice(is_fresh=True, named=())
    path = imports.SearchPath(sys_path)
    opening = sources.Opening(path, environment)
    likely: list[str] = []
    if isinstance(job, ScriptJob):
        mentioned = _read_script(job, path, opening)
    else:
        likely, mentioned = _read_call(job, assignment, path, opening)
    foreseen = {name: value for name, value in opening.variables.items() if name not in job.choices}
    if isinstance(preload, tuple):
        named = _allowed(preload, assignment.plan.unsafe_imports)
        mentioned = {*map(imports.package_of, named)}
        # Named modules come in their own order, which the job's first lines may confirm.
        certain = [*itertools.takewhile(opening.certain.__contains__, named)]
        likely = [*named, *_companions(named)]
        return Choice(False, named, _forecast(certain, likely, mentioned), foreseen)
    names = [*opening.certain, *likely]
    likely += _companions([*map(imports.package_of, names), *names])
    return Choice(False, None, _forecast(opening.certain, likely, mentioned), foreseen)


def _companions(names: Iterable[str]) -> list[str]:
    return [each for name in dict.fromkeys(names) for each in _frameworks.COMPANIONS.get(name, ())]


def _forecast(certain: list[str], likely: list[str], mentioned: set[str]) -> Forecast:
    packages = mentioned.union(map(imports.package_of, [*certain, *likely]))
    return Forecast(tuple(certain), tuple(likely), frozenset(packages))


def _allowed(named: tuple[str, ...], forbidden: Iterable[str]) -> tuple[str, ...]:
    refused = [module for module in named if imports.package_of(module) in forbidden]
    for module in refused:
        warn(f"{module} is not preloaded: here each worker must import it for itself.")
    return tuple(module for module in named if module not in refused)


def _read_script(job: ScriptJob, path: imports.SearchPath, opening: sources.Opening) -> set[str]:
    """Returns the packages that it mentions."""
    files = [(job.argv[0], "")]
    if job.module:
        parts = [*job.module.split("."), "__main__"]
        files = [
            (file, ".".join(parts[: index + file.endswith("__init__.py")]))
            for index, file in enumerate(path.locate(".".join(parts)))
        ]
    for file, package in files:
        opening.read_file(file, package, is_main=file == files[-1][0])
    return sources.mentioned(path, files, [])


def _read_call(
    job: FunctionJob, assignment: Assignment, path: imports.SearchPath, opening: sources.Opening
) -> tuple[list[str], set[str]]:
    """Returns the modules that it is likely to import, and the packages that it may.

    The caller has already run what stands at the top of the job's files, so the variables that the
    template gets are those that such code sets.
    """
    assert assignment.call
    main = job.main_module
    modules = [name for name in assignment.call.modules if name != "__main__"]
    files = [(main["path"], main["name"].rpartition(".")[0])] if main else []
    for file, package in files:
        opening.read_file(file, package)
    for module in modules:
        opening.read_import(module)
    assumed = [each.package for each in _frameworks.ALL if each.is_assumed]
    likely = [name for name in [*opening.later, *assumed] if name.partition(":")[0] in sys.modules]
    words = assignment.call.words
    mentioned = sources.mentioned(path, files, modules)
    return likely, mentioned.union(map(imports.package_of, [*sys.modules, *words]))

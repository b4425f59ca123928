"""The forecast for a job, from which the template knows what it may hold."""

import collections
import functools
import os
import types

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher.control.planning import Assignment, warn
from pjrt_bridge._launcher.system import imports
from pjrt_bridge._launcher.template.caller import own_code
from pjrt_bridge._launcher.template.caller.opening import Opening
from pjrt_bridge._launcher.wire.forecast import Event, Forecast, Kind
from pjrt_bridge._launcher.wire.messages import FunctionJob, ProgramJob, ScriptJob


def is_fresh(assignment: Assignment) -> bool:
    """Whether each worker is a new interpreter or program, and nothing is preloaded."""
    # With these, OpenMP notes when it is loaded which CPUs its threads will be put on.
    pinning = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"}
    if assignment.plan.worker_cpus and pinning & {*os.environ, *assignment.settings.env}:
        return True
    return assignment.settings.preload is False or isinstance(assignment.job, ProgramJob)


def named(assignment: Assignment) -> tuple[str, ...] | None:
    """For `Recipe.named`."""
    preload, forbidden = assignment.settings.preload, assignment.plan.unsafe_imports
    if not isinstance(preload, tuple) or is_fresh(assignment):
        return () if is_fresh(assignment) else None
    refused = [module for module in preload if imports.package_of(module) in forbidden]
    for module in refused:
        warn(f"{module} is not preloaded: here each worker must import it for itself.")
    return tuple(module for module in preload if module not in refused)


def forecast(
    assignment: Assignment,
    named: tuple[str, ...] | None,
    sys_path: list[str],
) -> Forecast:
    job = assignment.job
    if named == () or isinstance(job, ProgramJob):
        return Forecast((), {}, frozenset())
    opening = Opening(sys_path, assignment.plan.unsafe_imports)
    opening.fixed = job.choices
    files = _first_files(job, opening.finder.path)
    for file, package in files:
        opening.read_file(file, package, isinstance(job, ScriptJob) and file == files[-1][0])
    call = assignment.call
    modules = [name for name in call.modules if name != "__main__"] if call else []
    for module in modules:
        opening.read_import(module, [])
    opening.fixed = frozenset()
    if function := _function(assignment.function):
        opening.read_function(function)
    events = opening.events
    if named:
        events = _as_named(named, events)
    if not any(event.kind is Kind.PRELOAD for event in events):
        return Forecast((), {}, frozenset(), opening.ending, frozenset(opening.too_late))

    skim = own_code.Skim(opening.finder.path.directories)
    for file, package in files:
        skim.read(own_code.source(file), file, package)
    for module in modules:
        skim.read_import(module)
    for file, code in {code.co_filename: code for code in (call.codes if call else ())}.items():
        if file not in dict(files) and not opening.finder.path.is_installed(file):
            skim.read(own_code.source_of(code), file)
    may_set, foreseen = {}, collections.Counter(e.name for e in events if e.value is not None)
    for name, place in skim.may_set:
        foreseen[name] -= 1
        if foreseen[name] < 0:
            may_set[name] = place
    libraries = frozenset(skim.libraries - _frameworks.VOUCHED)
    if named:
        in_order = {imports.package_of(event.name) for event in opening.events}
        later = frozenset(map(imports.package_of, named)) - in_order
        return Forecast(tuple(events), may_set, libraries, too_late=later)
    return Forecast(tuple(events), may_set, libraries, opening.ending, frozenset(opening.too_late))


def _as_named(named: tuple[str, ...], events: list[Event]) -> list[Event]:
    """The events when `preload` names the modules: the variables that the job sets before its first
    import of a library, then those modules in the order given.
    """
    is_import = [event.kind in (Kind.PRELOAD, Kind.IMPORT) for event in events]
    first = [e for e in events[: [*is_import, True].index(True)] if e.value is not None]
    return first + [
        Event(Kind.PRELOAD, step) for name in named for step in imports.steps_of(name, [])
    ]


def _first_files(job: FunctionJob | ScriptJob, path: imports.SearchPath) -> list[tuple[str, str]]:
    """Those that a worker runs first, each with its package."""
    if isinstance(job, FunctionJob):
        main = job.main_module
        return [(main["path"], main["name"].rpartition(".")[0])] if main else []
    if not job.module:
        return [(job.argv[0], "")]
    parts = [*job.module.split("."), "__main__"]
    return [
        (file, ".".join(parts[: index + file.endswith("__init__.py")]))
        for index, file in enumerate(path.locate(".".join(parts)))
    ]


def _function(fn: object) -> types.FunctionType | None:
    """The user's function inside any `partial` or wrapper of ours, which holds it as `fn`."""
    if isinstance(fn, functools.partial):
        return _function(fn.func)
    if imports.package_of(type(fn).__module__) == imports.OURS:
        return _function(getattr(fn, "fn", None))
    return fn if isinstance(fn, types.FunctionType) else None

"""One import in the template, watched for all that it reads, does and leaves."""

import contextlib
import gc
import os
import sys
import time
import types
from collections.abc import Iterator
from typing import Any

from pjrt_bridge import native
from pjrt_bridge._launcher.system import imports
from pjrt_bridge._launcher.template import effects, exit_handlers, frames, hazards, reads
from pjrt_bridge._launcher.template.dependencies import Dependencies
from pjrt_bridge._launcher.wire.forecast import LeftOut
from pjrt_bridge._launcher.wire.steps import ABSENT, Link, Step


class UnsafeError(BaseException):
    """The process may no longer be forked. Not an Exception, which libraries would catch."""

    def __init__(self, left_out: LeftOut) -> None:
        self.left_out = left_out


class Gate:
    """First in `sys.meta_path`, it notes each package that is looked for, and refuses some."""

    def __init__(self, name: str, known: Dependencies, may_run_own_code: bool) -> None:
        self.looked_for: set[str] = set()
        self._name, self._known, self._may_run_own_code = name, known, may_run_own_code

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if "." in name:
            return
        self.looked_for.add(name)
        if not imports.is_being_imported():
            return
        if name in self._known.recipe.forbidden:
            raise UnsafeError(LeftOut(self._name, f"it imports {name}, which only a worker may"))
        files = [] if self._may_run_own_code else self._known.path.locate(name)
        if files and files[0].endswith(".py") and not self._known.path.is_installed(files[0]):
            self._known.add_files(files)
            raise UnsafeError(LeftOut(self._name, f"it imports your own module {name}"))


def take(name: str, known: Dependencies, unsure: set[str]) -> tuple[Step, reads.Reads]:
    """Raises UnsafeError, or ModuleNotFoundError if there is no such module.

    `unsure` are the variables that may have other values when a worker comes to this import.
    """
    is_named = known.recipe.named is not None
    step, watch, net = Step(name), reads.ReadLog(), hazards.Baseline()
    modules, environment, started = {**sys.modules}, dict(os.environ), time.monotonic()
    namespaces = {n: {**vars(m)} for n, m in modules.items() if _is_library_package(n, m)}
    gate, failure = Gate(name, known, is_named), None
    with effects.recorded_in(step), exit_handlers.sorted_out(is_named), watching(gate, watch):
        try:
            frames.call_with_room(lambda: imports.perform(name))
        except (Exception, SystemExit) as error:
            failure = error
    if isinstance(failure, ModuleNotFoundError) and failure.name == name:
        raise failure
    step.seconds, step.looked_for = time.monotonic() - started, gate.looked_for
    step.modules = {
        key: module
        for key, module in sys.modules.items()
        if key not in modules and module is not None and not _is_always_there(key)
    }
    for key in step.modules:
        step.packages.setdefault(imports.package_of(key), []).append(key)
    for package, before in namespaces.items():
        namespace = vars(modules[package])
        is_lazy = "__getattr__" in namespace or hasattr(type(modules[package]), "__getattr__")
        for key, value in namespace.items():
            old = before.get(key, ABSENT)
            is_loaded = old is ABSENT and (is_lazy or issubclass(type(value), types.ModuleType))
            if is_loaded or (old is not value and type(old) is types.FunctionType):
                step.links.append(Link(package, namespace, key, old, value))
    found = watch.reads
    step.read, step.prefixes = found.variables, tuple(found.prefixes)
    step.seen = step.values_in(environment)
    step.written = {key: os.environ.get(key) for key in found.written}
    # If a named library only went through all the variables, we trust that it needs no unsure one.
    for variable in step.differing(environment, unsure & step.read.keys() if is_named else unsure):
        what = variable if variable in step.read else f"many variables, such as {variable}"
        reason = f"it reads {what}, which the launch or the job sets later"
        raise UnsafeError(LeftOut(name, reason, variable))
    if hazard := f"it raised {failure!r}" if failure else net.finish(step, found.started_a_process):
        raise UnsafeError(LeftOut(name, f"in the template, {hazard}", read=tuple(step.read)))
    gc.freeze()
    return step, found


def _is_always_there(module: str) -> bool:
    return imports.is_standard(module) or imports.package_of(module) in (
        imports.OURS,
        "__mp_main__",
    )


def _is_library_package(name: str, module: object) -> bool:
    return "__path__" in getattr(module, "__dict__", ()) and not _is_always_there(name)


@contextlib.contextmanager
def watching(gate: Any, watch: reads.ReadLog) -> Iterator[None]:
    sys.meta_path.insert(0, gate)
    native._listen_to_audit(reads.EVENTS, watch.hear)
    try:
        with watch.watching():
            yield
    finally:
        native._listen_to_audit([], None)
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not gate]

"""What an import may leave in a process that its forks could not share, or would lose."""

import os
import signal
import sys

from pjrt_bridge import _frameworks, native
from pjrt_bridge._errors import Error
from pjrt_bridge._launcher.system import imports, proc, processes, title
from pjrt_bridge._launcher.wire.steps import Step

_SHAREABLE = ("/dev/null", "/dev/urandom", "/dev/random")
_GENERATORS = ("Random", "RandomState", "Generator")


def in_this_process() -> str | None:
    if proc.other_threads_names() - _frameworks.FORKABLE_THREADS:
        os.waitpid(processes.fork(tuple), 0)  # OpenBLAS ends its threads for a fork, until needed.
        if proc.other_threads_names() - _frameworks.FORKABLE_THREADS:
            return "a thread was started"
    if driver := native._open_driver():
        return f"{driver} was opened"
    return None


def generator_in(modules: dict[str, object]) -> str | None:
    """The name of a global random generator, whose numbers would be the same in every fork."""
    for name, module in modules.items():
        for key, value in [*getattr(module, "__dict__", {}).items()]:
            if type(value).__name__ in _GENERATORS:
                return f"{name}.{key}"
    return None


def _state() -> dict[str, object]:
    """What an import must leave as it is, each under the reason to give if it does not."""
    return {
        "a signal handler was set": [*map(signal.getsignal, range(1, signal.SIGRTMIN))],
        "a standard stream was replaced": [sys.stdin, sys.stdout, sys.stderr],
        "the working directory was changed": os.stat(".")[1:3],
        "shared memory, or a lock in it, was left mapped": proc.shared_memory(),
    }


class Baseline:
    """The process as it was before one import."""

    def __init__(self) -> None:
        self._files, self._state = proc.open_files(), _state()

    def finish(self, step: Step, started_a_process: bool) -> str | None:
        """What the import did that makes it unsafe."""
        if hazard := in_this_process():
            return hazard
        if files := {file for _, file in proc.open_files() - self._files if file not in _SHAREABLE}:
            return f"{min(files)} was left open"
        if started_a_process and not all(map(title.is_ours, proc.descendants())):
            return "a process was left running"
        try:  # These raise if a name that a worker will need is missing.
            _frameworks.renew(step.modules)
            _frameworks.arrive(step.modules)
        except Error as error:
            return error.message.rstrip(".")
        package = imports.package_of(step.name)
        own = {name: step.modules[name] for name in step.packages.get(package, ())}
        if package not in _frameworks.VOUCHED and (generator := generator_in(own)):
            return f"the generator {generator} was made, which all workers would share"
        return next((what for what, now in _state().items() if now != self._state[what]), None)

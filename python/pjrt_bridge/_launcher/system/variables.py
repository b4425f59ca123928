"""Changes to an environment, in which None removes a variable."""

import contextlib
import os
from collections.abc import Iterator, Mapping, MutableMapping


def apply_changes(
    environment: MutableMapping[str, str], *changes: Mapping[str, str | None]
) -> None:
    for change in changes:
        for name, value in change.items():
            if value is None:
                environment.pop(name, None)
            else:
                environment[name] = value


def replace_environment(environment: Mapping[str, str]) -> None:
    changed = {name for name, _ in environment.items() ^ os.environ.items()}
    apply_changes(os.environ, {name: environment.get(name) for name in changed})


@contextlib.contextmanager
def changed_environment(*changes: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for change in changes for name in change}
    try:
        apply_changes(os.environ, *changes)
        yield
    finally:
        apply_changes(os.environ, before)
        for name in before.keys() - os.environ.keys():
            os.unsetenv(name)  # A library may have set it in C, unseen by os.environ.

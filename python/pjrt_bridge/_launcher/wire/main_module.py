"""The caller's `__main__`, which each worker imports as multiprocessing's do."""

import ast
import os
import sys
import types
from collections.abc import Iterator
from multiprocessing import spawn
from pathlib import Path

from pjrt_bridge._errors import FailedPreconditionError

# The module's name in a worker.
WORKER_NAME = "__mp_main__"

_importing = False


class MissingGuardError(FailedPreconditionError):
    """The caller raises it as it is: the script is at fault, not one worker."""


def locate() -> dict[str, str]:
    """How a worker finds the module. Empty for a notebook, `-c` or a package's `__main__`."""
    main = sys.modules["__main__"]
    file = getattr(main, "__file__", None)
    name = getattr(getattr(main, "__spec__", None), "name", "")
    if not file or not os.path.isfile(file) or name.rpartition(".")[2] == "__main__":
        return {}
    return {"init_main_from_name": name} if name else {"init_main_from_path": os.path.abspath(file)}


def load(location: dict[str, str]) -> None:
    global _importing
    _importing = True
    try:
        spawn.prepare(location)
    finally:
        _importing = False


def refuse_launch_during_import() -> None:
    if _importing:
        raise MissingGuardError(
            f"{sys.argv[0]} launches workers when it is imported, and each worker imports it.",
            'Put the launch under `if __name__ == "__main__":`.',
        )


def names_in_workers() -> set[str]:
    """The functions and classes of the module that its import in a worker defines too."""
    main = sys.modules["__main__"]
    if not locate():
        return set()
    try:
        tree = ast.parse(Path(str(main.__file__)).read_bytes())
    except (SyntaxError, ValueError):
        return set()
    guarded: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and "__name__" in ast.unparse(node.test):
            guarded.update(_defined_in(node))
        elif isinstance(node, ast.Global):
            guarded.update(node.names)
    return {
        name
        for name, value in [*vars(main).items()]
        if name not in guarded and isinstance(value, (type, types.FunctionType))
    }


def _defined_in(block: ast.AST) -> Iterator[str]:
    for node in ast.walk(block):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id

"""The caller's `__main__`, which each worker imports as multiprocessing's do."""

import ast
import builtins
import functools
import importlib.machinery
import importlib.util
import os
import sys
import types
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pjrt_bridge._errors import FailedPreconditionError

# The module's name in a worker.
WORKER_NAME = "__mp_main__"

_importing = False
_files: weakref.WeakKeyDictionary[types.ModuleType, str] = weakref.WeakKeyDictionary()


class MissingGuardError(FailedPreconditionError):
    """The caller raises it as it is: the script is at fault, not one worker."""


def locate() -> dict[str, str]:
    """How a worker finds the module. Empty for a notebook, `-c` or a package's `__main__`."""
    main = sys.modules["__main__"]
    # Python forgets the file when the script's last line has run, and a pool goes on after that.
    remembered = None if hasattr(sys, "ps1") else _files.get(main)
    if file := getattr(main, "__file__", remembered):
        _files[main] = file
    name = getattr(getattr(main, "__spec__", None), "name", "")
    if not file or not os.path.isfile(file) or name.rpartition(".")[2] == "__main__":
        return {}
    if Path(file).stem == "ipython":  # Some versions of that script have no main guard.
        return {}
    return {"name": name, "path": os.path.abspath(file)}


def load(location: dict[str, str]) -> None:
    """Runs the module in a worker. runpy would leave its functions with globals of no module."""
    global _importing
    module = types.ModuleType(WORKER_NAME if location else "__main__")
    sys.modules["__main__"] = sys.modules[WORKER_NAME] = module
    vars(module)["__builtins__"] = builtins
    if not location:
        return
    name, path = location["name"], location["path"]
    _importing = True
    try:
        if spec := importlib.util.find_spec(name) if name else None:
            vars(module).update(__spec__=spec, __package__=spec.parent)
        run_file(module, path)
    finally:
        _importing = False


def run_file(module: types.ModuleType, path: str) -> None:
    """Source or bytecode. A script gets no cached bytecode, as under Python."""
    machinery, contents = importlib.machinery, Path(path).read_bytes()
    is_source = not (path.endswith(".pyc") or contents.startswith(importlib.util.MAGIC_NUMBER))
    loader = (machinery.SourceFileLoader if is_source else machinery.SourcelessFileLoader)(
        module.__name__, path
    )
    vars(module).update(__file__=path, __loader__=loader, __cached__=None)
    code = compile(contents, path, "exec") if is_source else loader.get_code(module.__name__)
    exec(code or "", vars(module))


def refuse_launch_during_import() -> None:
    if _importing:
        raise MissingGuardError(
            f"{sys.argv[0]} launches workers when it is imported, and each worker imports it.",
            'Put the launch under `if __name__ == "__main__":`.',
        )


@dataclass
class Script:
    """What a worker gets by importing the module, in which the guarded code does not run."""

    definitions: set[str]  # The functions and classes that it has too.
    # Variables that the guarded code sets again, and that those definitions read.
    two_valued: set[str]


def read_script() -> Script:
    location = locate()
    guarded, two_valued = _analyse(Path(location["path"]).read_bytes() if location else b"")
    if guarded is None:
        return Script(set(), set())
    definitions = {
        name
        for name, value in [*vars(sys.modules["__main__"]).items()]
        if name not in guarded and isinstance(value, (type, types.FunctionType))
    }
    return Script(definitions, two_valued)


@functools.lru_cache(1)
def _analyse(source: bytes) -> tuple[set[str] | None, set[str]]:
    """The names that the guarded code sets, or None if there is no script. Then `two_valued`."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        tree = ast.parse("")
    if not tree.body:
        return None, set()
    guarded: set[str] = set()
    for node in ast.walk(tree):
        if _is_guard(node):
            guarded.update(_defined_in(node))
        elif isinstance(node, ast.Global):
            guarded.update(node.names)
    at_top: set[str] = set()
    read: set[str] = set()
    for statement in tree.body:
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            read |= _globals_read_by(statement)
        elif not _is_guard(statement):
            at_top.update(_defined_in(statement))
    altered = {name for node in ast.walk(tree) if _is_guard(node) for name in _altered_in(node)}
    return guarded, (guarded | altered) & at_top & read


def _altered_in(block: ast.AST) -> Iterator[str]:
    """The `config` of `config["rate"] = 1`."""
    for node in ast.walk(block):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, (ast.Attribute, ast.Subscript)):
                node = node.value
            if isinstance(node, ast.Name):
                yield node.id


def _is_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)


def _globals_read_by(definition: ast.AST) -> set[str]:
    nodes = [*ast.walk(definition)]
    own = {*_defined_in(definition), *(node.arg for node in nodes if isinstance(node, ast.arg))}
    return {node.id for node in nodes if isinstance(node, ast.Name)} - own


def _defined_in(block: ast.AST) -> Iterator[str]:
    for node in ast.walk(block):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id

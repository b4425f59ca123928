"""Which libraries the template imports once for all workers."""

import ast
import importlib.machinery
import sys
from collections.abc import Container, Iterable
from pathlib import Path

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher.caller.planning import warn
from pjrt_bridge._launcher.caller.settings import Settings

_KNOWN = {each.package: each.preloads for each in _frameworks.ALL if each.preloads}
READ_THE_RANK = tuple(each.package for each in _frameworks.ALL if each.reads_rank)


def known_among(modules: Container[str]) -> tuple[str, ...]:
    return tuple(name for name in _KNOWN if name in modules)


def package_of(module: str) -> str:
    return module.partition(".")[0]


def chosen(
    settings: Settings, usual: tuple[str, ...], forbidden: tuple[str, ...]
) -> tuple[str, ...]:
    named = settings.preload if isinstance(settings.preload, tuple) else None
    allowed = []
    for module in usual if named is None else named:
        if package_of(module) not in forbidden:
            allowed.append(module)
        elif named:
            warn(f"{module} is not preloaded: here each worker must import it for itself.")
    return with_companions(allowed)


def with_companions(modules: Iterable[str]) -> tuple[str, ...]:
    names = (name for module in modules for name in _KNOWN.get(module, (module,)))
    return tuple(dict.fromkeys(names))


def files_run_by(module: str) -> list[Path]:
    """The source files that `python -m module` runs, in order, found without running any."""
    files, search_path = [], sys.path
    for part in [*module.split("."), "__main__"]:
        spec = importlib.machinery.PathFinder.find_spec(part, search_path)
        if spec is None:
            break
        if spec.origin:
            files.append(Path(spec.origin))
        # Not the spec's own locations: for a namespace package they need its parent imported.
        search_path = [str(Path(directory, part)) for directory in search_path]
    return files


def known_at_top_of(files: list[Path], own_directory: str) -> tuple[str, ...]:
    """The known libraries that a program's files import before any code of its own runs.

    That code, which includes the modules in `own_directory`, may set variables that they read.
    """
    try:
        statements = [node for file in files for node in ast.parse(file.read_bytes()).body]
    except (OSError, SyntaxError, ValueError):
        return ()  # The workers will say what is wrong with it.
    imported: list[str] = []
    for statement in statements:
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            continue
        if isinstance(statement, ast.Import):
            packages = [package_of(alias.name) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            packages = [package_of(statement.module)]
        else:
            break
        for package in packages:
            if _is_own(package, own_directory):
                return known_among(imported)
            imported.append(package)
    return known_among(imported)


def _is_own(package: str, directory: str) -> bool:
    if package in sys.builtin_module_names:
        return False
    return importlib.machinery.PathFinder.find_spec(package, [directory]) is not None

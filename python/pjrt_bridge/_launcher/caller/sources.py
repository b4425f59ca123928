"""What a job's own source says that it will import, found without running any of it."""

import ast
import contextlib
import functools
import re
from collections.abc import Iterable
from pathlib import Path

from pjrt_bridge._frameworks.thread_pools import POOL_VARIABLES
from pjrt_bridge._launcher import imports

# Parsing takes a few milliseconds a file, on every launch. Later launches learn the rest.
_MOST_FILES_PARSED = 16
_IMPORT = re.compile(
    rb"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*|(?:\\\n|[^#;\n])*)"
)
_INERT_CALLS = ("logging.getLogger", "getLogger", "TypeVar", "typing.TypeVar")


def _source(file: str) -> bytes:
    with contextlib.suppress(OSError):
        if not file.endswith((".so", ".pyc")):
            return Path(file).read_bytes()
    return b""


def _absolute(module: str, package: str) -> str:
    """Of a module as an import in `package` names it, with its leading dots."""
    level = len(module) - len(module.lstrip("."))
    parents = package.split(".")[: package.count(".") + 2 - level] if level else []
    return ".".join(filter(None, [*parents, module[level:]]))


class _Walk:
    """Follows imports through the user's own files, and our integrations, visiting each once."""

    def __init__(self, path: imports.SearchPath) -> None:
        self.is_library = functools.cache(path.is_library)
        self._locate = functools.cache(path.locate)
        self._visited: set[str] = set()

    def new_files(self, module: str) -> list[tuple[str, str]]:
        """Each that importing it runs, with the package that the file is in."""
        package = imports.package_of(module)
        if package == imports.OURS and not module.startswith(f"{package}.integrations."):
            return []
        files = []
        for index, file in enumerate(self._locate(module)):
            if file not in self._visited and (package != imports.OURS or index):
                depth = index + file.endswith("__init__.py")
                files.append((file, ".".join(module.split(".")[:depth])))
            self._visited.add(file)
        return files


def mentioned(
    path: imports.SearchPath, files: list[tuple[str, str]], modules: list[str]
) -> set[str]:
    """The packages in every import statement of the files, the modules, and those they name."""
    walk, packages, pending = _Walk(path), set(), [*files]

    def note(module: str) -> None:
        packages.add(package := imports.package_of(module))
        if package and not imports.is_standard(package) and not walk.is_library(package):
            pending.extend(walk.new_files(module))

    for module in modules:
        note(module)
    while pending:
        file, package = pending.pop()
        for origin, listed in _IMPORT.findall(_source(file)):
            parent = f"{_absolute(origin.decode(), package)}." if origin else ""
            note(parent.rstrip("."))
            for name in re.findall(rb"(?:^|[,(])[\s\\]*([\w.]+)", re.sub(rb"#.*", b"", listed)):
                note(parent + name.decode())
    return packages - {""}


class Opening:
    """The libraries that a program imports at its top, and the variables that it sets first.

    `certain` stops at the first statement that could change what a library does when imported.
    Those that come later are in `later`.
    """

    def __init__(self, path: imports.SearchPath, environment: dict[str, str]) -> None:
        self.certain: list[str] = []
        self.later: list[str] = []
        self.variables: dict[str, str] = {}
        self._environment = environment
        self._walk = _Walk(path)
        self._is_certain = True
        self._files_left = _MOST_FILES_PARSED

    def read_file(self, file: str, package: str, is_main: bool = False) -> None:
        """`is_main` says whether the code under its main guard runs."""
        self._files_left -= 1
        try:
            if self._files_left >= 0:
                return self._read(ast.parse(_source(file)).body, package, is_main)
        except (SyntaxError, ValueError, RecursionError):
            pass  # The workers will say what is wrong with it.
        self._is_certain = False
        return None

    def read_import(self, module: str, names: Iterable[str] = ()) -> None:
        package = imports.package_of(module)
        if not package or imports.is_standard(package):
            return
        if self._walk.is_library(package):
            found = self.certain if self._is_certain else self.later
            found += [module, *(f"{module}:{name}" for name in names)]
            return
        for name in [module, *(f"{module}.{name}" for name in names)]:
            for file, parent in self._walk.new_files(name):
                was_certain = self._is_certain
                self.read_file(file, parent)
                self._is_certain |= was_certain and package == imports.OURS

    def _read(self, statements: list[ast.stmt], package: str, is_main: bool) -> None:
        for statement in statements:
            match statement:
                case ast.Import(aliases):
                    for alias in aliases:
                        self.read_import(alias.name)
                case ast.ImportFrom(module, aliases, level):
                    names = [alias.name for alias in aliases if alias.name != "*"]
                    self.read_import(_absolute("." * level + (module or ""), package), names)
                case ast.Try(body, handlers, others, last):
                    self._read(body, package, is_main)
                    rest = [*(line for each in handlers for line in each.body), *others, *last]
                    self._is_certain &= all(map(_is_inert, rest))
                case ast.If(test, body, others) if ast.unparse(test) == "__name__ == '__main__'":
                    self._read(body if is_main else others, package, is_main)
                case ast.If(test, _, others) if ast.unparse(test).endswith("TYPE_CHECKING"):
                    self._read(others, package, is_main)
                case _:
                    self._is_certain &= _is_inert(statement) or self._foresee(statement)

    def _foresee(self, statement: ast.stmt) -> bool:
        """Returns whether it gives a variable a plain value, before any library is imported."""
        match statement:
            case ast.Assign(
                [ast.Subscript(owner, ast.Constant(str(name)))], ast.Constant(str(value))
            ):
                pass
            case ast.Expr(
                ast.Call(
                    ast.Attribute(owner, "setdefault"),
                    [ast.Constant(str(name)), ast.Constant(str(default))],
                )
            ):
                value = {**self._environment, **self.variables}.get(name, default)
            case _:
                return False
        is_first = self._is_certain and not self.certain
        is_valid = name.isidentifier() and "\0" not in value and name not in POOL_VARIABLES
        if is_foreseen := is_first and is_valid and ast.unparse(owner) == "os.environ":
            self.variables[name] = value
        return is_foreseen


def _is_inert(node: ast.AST) -> bool:
    """Whether running it can do no more than give names their values."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)):
        return True
    if isinstance(node, (ast.Import, ast.ImportFrom, ast.Raise, ast.Assert)):
        return False
    if isinstance(node, ast.Call) and ast.unparse(node.func) not in _INERT_CALLS:
        return False
    if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
        return False
    return all(map(_is_inert, ast.iter_child_nodes(node)))

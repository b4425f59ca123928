"""A job's opening: what it does first, read from its source. Only constants and paths are computed.

The opening ends at the first line that could change what a library does when it is imported, in a
way that we can neither foresee nor let take effect later.
"""

import ast
import contextlib
import functools
import os
import pathlib
import re
import types
from dataclasses import dataclass, field, replace
from typing import Any

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher.system import imports
from pjrt_bridge._launcher.template.caller import own_code
from pjrt_bridge._launcher.wire.forecast import Event, Kind

_MOST_FILES = 16  # Parsing takes a few milliseconds a file, on every launch.
# The calls that do not end an opening, by their full names, in which `()` stands for a call's
# result. `value_of` also evaluates the pure ones.
_PURE = (
    r"str|int|os\.getcwd|os\.path\.(?!expandvars)\w+"
    r"|pathlib\.Path(\(\)|\[\]|\.(cwd|home|parents?|resolve|absolute|expanduser|with_\w+|joinpath))*"
)
_ORDINARY = re.compile(
    rf"{_PURE}|print|float|bool|len|list|dict|tuple|set|range|min|max|vars|isinstance|os\.(makedirs|getpid)"
    r"|warnings\.(filterwarnings|simplefilter)|time\.(time|perf_counter|monotonic|strftime)"
    r"|logging\.(basicConfig|captureWarnings|disable|debug|info|warning|error|\w*Handler|Formatter)"
    r"|(logging\.(getLogger|root|\w*Handler)|loguru\.logger|os\.(getenv|environ\.get|cpu_count))\b.*"
    r"|(argparse|typing|dataclasses|collections|enum|functools|re|math|datetime|str)\..*"
    r"|logging\.config\.(dict|file)Config|warnings\.catch_warnings|contextlib\.suppress"
    r"|os\.path\..*|pathlib\.Path.*\.(exists|is_dir|is_file|mkdir)|pytest\.mark\..*"
    r"|\w+(\.utils)?\.logging\.(set_verbosity\w*|get_logger)"
)
_TOOLS = {"os": os, "os.path": os.path, "pathlib": pathlib, "pathlib.Path": pathlib.Path}
# By its type, the full name that stands for one of a function's globals.
_KINDS = {"Logger": "logging.getLogger()", "RootLogger": "logging.root"}
_COMPUTABLE = (ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.Load)
_COMPUTABLE_TEXT = (ast.JoinedStr, ast.FormattedValue, ast.BinOp, ast.Add, ast.Div)


@dataclass
class _Scope:
    file: str
    package: str = ""
    is_main: bool = False  # Whether the code under its main guard runs.
    is_sure: bool = True  # Whether the code that is being read is certain to run.
    names: dict[str, str] = field(default_factory=dict)  # Each one's full name.
    values: dict[str, Any] = field(default_factory=dict)  # Of those that we could compute.
    functions: dict[str, ast.FunctionDef] = field(default_factory=dict)

    def bind(self, name: str, full_name: str, value: object = None) -> None:
        self.names[name] = full_name
        self.values.pop(name, None)
        if self.is_sure and (value := _TOOLS.get(full_name, value)) is not None:
            self.values[name] = value

    def forget(self, statement: ast.stmt) -> None:
        """Marks the names that the statement assigns to as unknown."""
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.bind(node.id, "?")

    def full_name(self, node: ast.AST) -> str:
        match node:
            case ast.Name(name):
                return self.names.get(name, name)
            case ast.Attribute(owner, name):
                return f"{self.full_name(owner)}.{name}"
            case ast.BinOp(left):
                return self.full_name(left)
            case ast.Call(owner) | ast.Subscript(owner):
                return self.full_name(owner) + ("()" if isinstance(node, ast.Call) else "[]")
        return "str" if isinstance(node, (ast.Constant, ast.JoinedStr)) else "?"

    def is_ordinary(self, tree: ast.AST) -> bool:
        return all(
            _ORDINARY.fullmatch(self.full_name(node.func if isinstance(node, ast.Call) else node))
            for node in ast.walk(tree)
            if isinstance(node, ast.Call)
            or (isinstance(node, (ast.Attribute, ast.Subscript)) and type(node.ctx) is not ast.Load)
        )

    def value_of(self, tree: ast.expr) -> object:
        """None unless it is made of constants and paths."""
        for node in ast.walk(tree):
            is_impure = isinstance(node, ast.Call) and not re.fullmatch(
                _PURE, self.full_name(node.func)
            )
            is_allowed = isinstance(node, _COMPUTABLE + _COMPUTABLE_TEXT)
            if is_impure or not is_allowed or self.full_name(node) == "os.environ":
                return None
        with contextlib.suppress(Exception):
            known = {"__builtins__": {"str": str, "int": int}, "__file__": self.file, **self.values}
            return eval(compile(ast.Expression(tree), self.file, "eval"), known)
        return None


class Opening:
    def __init__(self, sys_path: list[str], shunned: list[str]) -> None:
        """`shunned` are packages that only a worker may import."""
        self.events: list[Event] = []
        self.ending = ""
        self.too_late: set[str] = set()
        self.fixed: frozenset[str] = frozenset()  # Variables whose changes the worker now ignores.
        self.finder = own_code.Finder(sys_path)
        self._shunned = shunned
        self._place = "the launch"
        self._files_left = _MOST_FILES

    def read_file(self, file: str, package: str, is_main: bool = False) -> None:
        self._files_left -= 1
        text = own_code.source(file) if self._files_left >= 0 else None
        if (tree := self._parse(text)) is None:
            return self._end()
        body = tree.body
        if imports.package_of(package) == imports.OURS:  # Of ours, only the imports matter.
            body = [each for each in body if isinstance(each, (ast.Import, ast.ImportFrom))]
        return self._read(body, _Scope(os.path.abspath(file), package, is_main))

    def read_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        text = own_code.source_of(code, function.__globals__)
        scope = _Scope(code.co_filename, function.__globals__.get("__package__") or "")
        for name in {*code.co_names} & function.__globals__.keys():
            value = function.__globals__[name]
            is_module = issubclass(type(value), types.ModuleType)
            scope.bind(name, value.__name__ if is_module else _KINDS.get(type(value).__name__, "?"))
        for node in ast.walk(self._parse(text) or ast.Pass()):
            if isinstance(node, ast.FunctionDef):
                first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                if (node.name, first_line) == (code.co_name, code.co_firstlineno):
                    return self._read_call(node, scope)
        return None

    @staticmethod
    @functools.lru_cache(_MOST_FILES)
    def _parse(text: bytes | None) -> ast.Module | None:
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):  # Workers will say so.
            return None if text is None else ast.parse(text)
        return None

    def read_import(self, module: str, names: list[str], is_sure: bool = True) -> None:
        package = imports.package_of(module)
        if not package or imports.is_standard(package):
            return
        if not self.finder.is_library(package):
            for name in [module, *(f"{module}.{name}" for name in names)]:
                for file, parent in self.finder.new_files(name):
                    self.read_file(file, parent) if is_sure else self._end()
            return
        is_vouched = package in _frameworks.VOUCHED
        if not is_sure and any(imports.package_of(e.name) == package for e in self.events):
            return
        if not is_sure or package in self._shunned:
            self._end()
        if self.ending and is_vouched and is_sure and package not in self._shunned:
            self.too_late.add(package)
        for name in imports.steps_of(module, names):
            self._note(Kind.PRELOAD if is_vouched else Kind.IMPORT, name)

    def _note(self, kind: Kind, name: str = "", value: str | None = None) -> None:
        if not self.ending:
            self.events.append(Event(kind, name, value))

    def _end(self) -> None:
        self.ending = self.ending or self._place

    def _read(self, statements: list[ast.stmt], scope: _Scope) -> None:
        for statement in statements:
            self._place = f"line {statement.lineno} of {scope.file}"
            match statement:
                case ast.Import(aliases):
                    for alias in aliases:
                        bound = alias.name if alias.asname else imports.package_of(alias.name)
                        self._import(alias.name, {alias.asname or bound: bound}, [], scope)
                case ast.ImportFrom(module, aliases, level):
                    module = own_code.absolute("." * level + (module or ""), scope.package)
                    names = {each.asname or each.name: f"{module}.{each.name}" for each in aliases}
                    if names.pop("*", None):
                        scope.values.clear()
                    self._import(module, names, [a.name for a in aliases if a.name != "*"], scope)
                case ast.Try(body, handlers, others, last):
                    self._read(body, replace(scope))
                    for block in (*(handler.body for handler in handlers), others):
                        self._read(block, replace(scope, is_sure=False))
                    self._read(last, scope)
                case ast.With(items, body):
                    self._check(scope, *items)
                    self._read(body, replace(scope))
                case ast.If(test, body, others) if ast.unparse(test) == "__name__ == '__main__'":
                    self._read(body if scope.is_main else others, scope)
                case ast.If(test, _, others) if ast.unparse(test).endswith("TYPE_CHECKING"):
                    self._read(others, scope)
                case ast.If(test, body, others):
                    self._check(scope, test)
                    self._read([*body, *others], replace(scope, is_sure=False))
                case ast.FunctionDef() | ast.ClassDef():
                    self._define(statement, scope)
                case ast.Expr(ast.Call(ast.Name(name)) as call) | ast.Assign(
                    [ast.Name()], ast.Call(ast.Name(name)) as call
                ) if name in scope.functions:
                    self._check(scope, *call.args, *call.keywords)
                    self._read_call(scope.functions.pop(name), scope)
                    scope.forget(statement)
                case ast.Expr(ast.Constant()) | ast.Pass() | ast.Raise() | ast.Global():
                    pass
                case _ if not self.ending and not self._foresee(statement, scope):
                    self._read_plain(statement, scope)

    def _import(self, module: str, bound: dict[str, str], names: list[str], scope: _Scope) -> None:
        package = imports.package_of(module)
        is_known = imports.is_standard(package) or self.finder.is_library(package)
        for name, full_name in bound.items():
            scope.bind(name, full_name if is_known or package == imports.OURS else "?")
        self.read_import(module, names, scope.is_sure)
        if not is_known and self.finder.is_absent(package):
            scope.is_sure = False  # The rest of the block does not run.

    def _define(self, definition: ast.FunctionDef | ast.ClassDef, scope: _Scope) -> None:
        heading = (
            each for each in ast.iter_child_nodes(definition) if not isinstance(each, ast.stmt)
        )
        calls = [
            node.func for each in heading for node in ast.walk(each) if isinstance(node, ast.Call)
        ]
        for called in (*calls, *definition.decorator_list):
            self._end() if scope.full_name(called).startswith("?") else self._note(Kind.LINE)
        scope.bind(definition.name, "?")
        if isinstance(definition, ast.ClassDef):
            self._read(
                definition.body, replace(scope, names={**scope.names}, values={}, functions={})
            )
        elif not definition.decorator_list:
            scope.functions[definition.name] = definition

    def _read_call(self, function: ast.FunctionDef, scope: _Scope) -> None:
        inner = replace(scope, names={**scope.names}, values={**scope.values})
        for node in ast.walk(function.args):
            if isinstance(node, ast.arg):
                inner.bind(node.arg, "?")
        *body, last = function.body
        if isinstance(last, ast.Return):
            last = ast.copy_location(ast.Expr(last.value or ast.Constant(None)), last)
        self._read([*body, last], inner)
        if any(isinstance(node, ast.Global) for node in ast.walk(function)):
            scope.values.clear()

    def _check(self, scope: _Scope, *nodes: ast.AST) -> None:
        self._note(Kind.LINE) if all(map(scope.is_ordinary, nodes)) else self._end()

    def _read_plain(self, statement: ast.stmt, scope: _Scope) -> None:
        if not isinstance(statement, (ast.Expr, ast.Assign, ast.AnnAssign, ast.Assert)):
            return self._end()
        self._check(scope, statement)
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                scope.bind(name, scope.full_name(value), scope.value_of(value))
            case _:
                scope.forget(statement)
        return None

    def _foresee(self, statement: ast.stmt, scope: _Scope) -> bool:
        """Returns whether it changes variables or the path, in one of the usual ways."""
        changes: list[tuple[ast.expr | None, ast.expr]]
        match statement:
            case ast.Assign([ast.Subscript(owner, key)], value):
                action, changes = f"{scope.full_name(owner)}.update", [(key, value)]
            case ast.Expr(ast.Call(method, [ast.Dict(keys, values)], [])):
                action, changes = scope.full_name(method), [*zip(keys, values, strict=True)]
            case ast.Expr(ast.Call(method, [], keywords)):
                action = scope.full_name(method)
                changes = [(ast.Constant(each.arg), each.value) for each in keywords]
            case ast.Expr(ast.Call(method, [value], []) | ast.Call(method, [_, value], []) as call):
                action, changes = scope.full_name(method), [(call.args[0], value)]
            case _:
                return False
        if action in ("sys.path.insert", "sys.path.append") and changes:
            if not isinstance(directory := scope.value_of(changes[0][1]), str):
                return False
            self._note(Kind.PATH, os.path.abspath(directory))
            self.finder.add_directory(os.path.abspath(directory), first=action.endswith("insert"))
            return True
        if action not in ("os.environ.update", "os.environ.setdefault", "os.environ.pop"):
            return False
        for key, value in changes:  # type: ignore[assignment]
            name = key.value if isinstance(key, ast.Constant) else key and scope.value_of(key)
            if not (isinstance(name, str) and name.isidentifier() and scope.is_ordinary(value)):
                return False
            text = scope.value_of(value) if scope.is_sure and not action.endswith("pop") else None
            if name in self.fixed:
                continue
            if isinstance(text, str) and "\0" not in text:
                self._note(Kind.DEFAULT if action.endswith("default") else Kind.SET, name, text)
            else:
                self._note(Kind.UNSURE, name)
        return True

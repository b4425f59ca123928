"""pytest and unittest: a worker's `assert` keeps its explanation, and its skip is a skip."""

import ast
import functools
import importlib
import importlib.machinery
import os
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from pjrt_bridge._frameworks.framework import Framework, Journey, Reducer, required

_OUTCOMES = ("skip", "xfail", "fail")


def is_in_test() -> bool:
    return "pytest" in sys.modules and "PYTEST_CURRENT_TEST" in os.environ


def _preparation(pytest: Any) -> Callable[[], None]:
    hook = required(sys.modules["_pytest.assertion.rewrite"], "AssertionRewritingHook")
    namespaces = (getattr(module, "__dict__", {}) for module in [*sys.modules.values()])
    rewritten = {
        namespace["__name__"]: namespace["__file__"]
        for namespace in namespaces
        if type(namespace.get("__loader__")) is hook
    }
    return functools.partial(_rewrite_when_imported, rewritten)


def _rewrite_when_imported(files: dict[str, str]) -> None:
    sys.meta_path.insert(0, _Finder(files))


class _Finder:
    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: Any, target: object = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self._files else None
        if spec is None or spec.origin != self._files[name]:
            return None
        spec.loader = _RewritingLoader(name, self._files[name])
        return spec


class _RewritingLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, name: str) -> CodeType:  # Never through the cache of plain bytecode.
        source = self.get_data(self.path)
        tree = ast.parse(source, self.path)
        rewriting = importlib.import_module("_pytest.assertion.rewrite")
        required(rewriting, "rewrite_asserts")(tree, source, self.path)
        return compile(tree, self.path, "exec", dont_inherit=True)


def _reducer(pytest: Any, journey: Journey) -> Reducer:
    """pytest's outcomes claim to be built in, so they would travel as copies of their classes."""
    names = {getattr(pytest, name).Exception: name for name in _OUTCOMES}

    def reduce(obj: Any) -> Any:
        name = names.get(type(obj))
        return (_outcome, (name, obj.msg)) if name else NotImplemented

    return reduce


def _outcome(name: str, message: str) -> Any:
    return getattr(importlib.import_module("pytest"), name).Exception(message)


FRAMEWORKS = [
    Framework(
        "pytest",
        reducer=_reducer,
        preparation=_preparation,
        is_verdict=lambda pytest, error: isinstance(
            error, (pytest.skip.Exception, pytest.xfail.Exception)
        ),
    ),
    Framework("unittest", is_verdict=lambda unittest, error: isinstance(error, unittest.SkipTest)),
]

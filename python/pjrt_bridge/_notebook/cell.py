"""A `%%ranks` cell in a worker."""

import ast
import contextlib
import hashlib
import linecache
import pickle
import sys
from typing import Any, NamedTuple

from pjrt_bridge._launcher.system.identity import state

_MOST_BYTES_COMPARED = 16 << 20


class Shown(NamedTuple):
    text: str
    digest: bytes  # The text of an array is rounded and cut, so it may hide a difference.


def run(rank: int, source: str, title: str) -> tuple[int, Shown | None]:
    """Returns its last expression, unless that is None or has a semicolon after it."""
    # The magic's own line is the cell's first.
    source = f"\n{source}"
    linecache.cache[title] = len(source), None, source.splitlines(keepends=True), title
    namespace = state()
    namespace.setdefault("__name__", "__main__")
    vars(sys.modules["__main__"]).setdefault("__getattr__", _look_up)
    tree: Any = compile(source, title, "exec", ast.PyCF_ONLY_AST)  # ast.parse would add a frame.
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, title, "exec"), namespace)
    if not isinstance(last, ast.Expr):
        return rank, None
    value = eval(compile(ast.Expression(last.value), title, "eval"), namespace)
    if value is None or source.rstrip().endswith(";"):
        return rank, None
    return rank, Shown(repr(value), _digest(value))


def _look_up(name: str) -> Any:
    """So that pickle, and so `torch.save`, finds the classes that cells define."""
    if name.startswith("__") or name not in state():
        raise AttributeError(f"module '__main__' has no attribute {name!r}")
    return state()[name]


class _Digest(pickle.Pickler):
    """Of a pickle in which an array is its numbers, and nothing depends on an object's identity."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._room = _MOST_BYTES_COMPARED
        super().__init__(self)
        self.fast = True

    def write(self, data: bytes) -> None:
        self.hash.update(data)

    def reducer_override(self, obj: Any) -> Any:
        if not (hasattr(type(obj), "tolist") and hasattr(type(obj), "nbytes")):
            return NotImplemented
        self._room -= obj.nbytes
        if self._room < 0:
            raise OverflowError
        return tuple, ([obj.tolist()],)


def _digest(value: object) -> bytes:
    """Empty for what is too large or cannot be pickled. Its text then decides."""
    with contextlib.suppress(Exception):
        (digest := _Digest()).dump(value)
        return digest.hash.digest()
    return b""

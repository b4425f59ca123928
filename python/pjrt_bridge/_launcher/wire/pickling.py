"""Functions, arguments and results as bytes: by name where the other side has it, else by value."""

import functools
import inspect
import io
import linecache
import marshal
import mmap
import os
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Iterator, Mapping
from typing import IO, Any, BinaryIO

import cloudpickle

from pjrt_bridge import _frameworks
from pjrt_bridge._errors import InvalidArgumentError
from pjrt_bridge._launcher.wire import main_module
from pjrt_bridge._launcher.wire.channel import memory_file

_DEEPEST_SEARCH = 8
_by_value_lock = threading.Lock()
_sent_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes], on_cpu: bool = False) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._reducers = _frameworks.reducers(on_cpu)
        self._is_importable = functools.cache(_is_importable)

    @functools.cached_property
    def _main_names(self) -> set[str]:
        return main_module.names_in_workers()

    def reducer_override(self, obj: object) -> Any:
        if type(obj) is types.CodeType:  # cloudpickle drops the file name, which tracebacks need.
            source = (
                None if os.path.isfile(obj.co_filename) else linecache.cache.get(obj.co_filename)
            )
            return _load_code, (marshal.dumps(obj), source if source and len(source) > 1 else None)
        if not issubclass(type(obj), (type, types.FunctionType)):
            for reducer in self._reducers:
                if (reduced := reducer(obj)) is not NotImplemented:
                    return reduced
            return NotImplemented
        if isinstance(obj, type):
            _sent_classes[id(obj)] = obj
        module = sys.modules.get(getattr(obj, "__module__", ""))
        if module is not None and module is sys.modules["__main__"]:
            if module.__name__ == "__main__" and self._is_found_in_main(obj):
                return NotImplemented  # cloudpickle would send it by value.
        elif module is not None and not self._is_importable(module):
            return self._by_value(obj, module)
        return super().reducer_override(obj)

    def _is_found_in_main(self, obj: Any) -> bool:
        path = obj.__qualname__.split(".")
        found: object = sys.modules["__main__"]
        for name in path:
            found = getattr(found, name, None)
        return found is obj and path[0] in self._main_names

    def _by_value(self, obj: object, module: types.ModuleType) -> Any:
        with _by_value_lock:
            if module.__name__ in cloudpickle.list_registry_pickle_by_value():
                return super().reducer_override(obj)
            cloudpickle.register_pickle_by_value(module)
            try:
                return super().reducer_override(obj)
            finally:
                cloudpickle.unregister_pickle_by_value(module)


def _load_code(marshalled: bytes, source: Any) -> Any:
    """`source` holds the lines of code that is in no file, such as a notebook's cell."""
    code = marshal.loads(marshalled)
    if source:
        linecache.cache.setdefault(code.co_filename, source)
    return code


def _is_importable(module: types.ModuleType) -> bool:
    """False for a source file that was loaded by its path, as pytest and plugin systems do."""
    name = module.__name__
    if name == main_module.WORKER_NAME or not str(getattr(module, "__file__", "")).endswith(".py"):
        return True
    if sys.modules.get(name) is not module:
        return True  # Renamed, which cloudpickle cannot send by value.
    package = name.partition(".")[0]
    finders = (getattr(finder, "find_spec", None) for finder in sys.meta_path)
    return any(find_spec(package, None) for find_spec in finders if find_spec)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, shared: Mapping[str, object]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._shared = shared

    def persistent_load(self, name: str) -> object:
        return self._shared[name]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(
            "__main__" if module == main_module.WORKER_NAME else module, name
        )
        if (module, name) != ("cloudpickle.cloudpickle", "_class_setstate"):
            return found
        # A class that left by value is coming home. cloudpickle would replace its methods with
        # copies, whose globals are frozen as they were when it left.
        return lambda cls, state: cls if id(cls) in _sent_classes else found(cls, state)


def pack(value: object, parts: Mapping[str, object], on_cpu: bool = False) -> BinaryIO:
    """A memory file that holds `value`. An error names what, of its `parts`, cannot be pickled."""
    file = memory_file()
    try:
        _Pickler(file, on_cpu).dump(value)
        file.flush()
    except Exception as error:
        file.close()
        path, culprit = _find_culprit(iter(parts.items()), _DEEPEST_SEARCH) or ("a value", value)
        raise InvalidArgumentError(
            f"Cannot pickle {path}, a {type(culprit).__name__}: {error}",
            "Arguments and results travel between processes. Make it where it is used.",
        ) from None
    return file


def try_pickle(value: object, shared: Mapping[str, object] | None = None) -> bytes | None:
    """The `shared` objects travel as their names, for `unpack` to replace with the reader's own."""
    names = {id(item): name for name, item in (shared or {}).items()}

    class Pickler(_Pickler):
        def persistent_id(self, obj: object) -> str | None:
            return names.get(id(obj))

    file = io.BytesIO()
    try:
        (Pickler if names else _Pickler)(file, on_cpu=True).dump(value)
    except Exception:
        return None
    return file.getvalue()


def unpack(pickled: bytes, shared: Mapping[str, object] | None = None) -> Any:
    return _Unpickler(pickled, shared or {}).load()


def unpack_file(descriptor: int) -> Any:
    """Leaves the file's offset alone, since every worker shares it."""
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as data:
        return pickle.loads(data)


def _find_culprit(parts: Iterator[tuple[str, object]], depth: int) -> tuple[str, object] | None:
    for path, part in parts:
        if try_pickle(part) is None:
            return (depth and _find_culprit(_parts_of(path, part), depth - 1)) or (path, part)
    return None


def _parts_of(path: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, (list, tuple)):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, dict):
        yield from ((f"{path}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, types.FunctionType):
        if hasattr(value, "__wrapped__"):
            return  # A decorator's own variables would mean nothing to the user.
        names = {name: value.__globals__.get(name) for name in value.__code__.co_names}
        names.update(inspect.getclosurevars(value).nonlocals)
        yield from ((f"{value.__name__}'s variable {name}", item) for name, item in names.items())
    elif isinstance(value, types.MethodType):
        yield f"{path}.__self__", value.__self__
    else:
        yield from (
            (f"{path}.{name}", item) for name, item in getattr(value, "__dict__", {}).items()
        )

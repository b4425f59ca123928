"""Functions, classes and modules: by name where the other side has them, and else by value."""

import functools
import linecache
import marshal
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from pjrt_bridge._launcher.wire import main_module

KINDS = (type, types.FunctionType, types.CodeType, types.ModuleType)

_registry_lock = threading.Lock()
_sent_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


class Reducer:
    """For one pickle. `default` is cloudpickle's own `reducer_override`."""

    def __init__(self) -> None:
        # What went by value though its module has it by name: a module, that name, the object.
        self.named: list[tuple[str, str, object]] = []
        self.packages: dict[str, list[str]] = {}  # Their modules' packages, and where those are.
        self.two_valued: set[str] = set()  # See `main_module.Script.two_valued`.
        self.modules: dict[str, None] = {}  # Those that the reader will import, in order.
        self.codes: list[types.CodeType] = []  # Those that went by value.
        self._is_importable = functools.cache(_is_importable)

    def __call__(self, obj: Any, default: Callable[[object], Any]) -> Any:
        reduced = self._reduce(obj, default)
        if reduced is NotImplemented:
            is_module = issubclass(type(obj), types.ModuleType)
            if (name := obj.__name__ if is_module else obj.__module__) in sys.modules:
                self.modules[name] = None
        return reduced

    def _reduce(self, obj: Any, default: Callable[[object], Any]) -> Any:
        if type(obj) is types.CodeType:  # cloudpickle drops the file name, which tracebacks need.
            self.codes.append(obj)
            name = obj.co_filename
            source = None if os.path.isfile(name) else linecache.cache.get(name)
            return _load_code, (marshal.dumps(obj), source if source and len(source) > 1 else None)
        if issubclass(type(obj), types.ModuleType):
            return NotImplemented if self._is_importable(obj) else self._reduce_module(obj)
        if isinstance(obj, type):
            _sent_classes[id(obj)] = obj
        module = sys.modules.get(getattr(obj, "__module__", ""))
        if module is not None and module is sys.modules["__main__"]:
            if module.__name__ == "__main__" and self._workers_have(obj):
                return NotImplemented  # cloudpickle would send it by value.
            if type(obj) is types.FunctionType and module.__name__ == "__main__":
                self.two_valued |= self._script.two_valued & {*names_in(obj.__code__)}
            return self._noting_name(obj, module, default(obj))
        if module is None or self._is_importable(module):
            return default(obj)
        with _registry_lock:
            was_registered = module.__name__ in cloudpickle.list_registry_pickle_by_value()
            cloudpickle.register_pickle_by_value(module)
            try:
                return self._noting_name(obj, module, default(obj))
            finally:
                if not was_registered:
                    cloudpickle.unregister_pickle_by_value(module)

    @functools.cached_property
    def _script(self) -> main_module.Script:
        return main_module.read_script()

    def _workers_have(self, obj: Any) -> bool:
        outermost = obj.__qualname__.partition(".")[0]
        return (
            _is_at_its_name(obj, sys.modules["__main__"]) and outermost in self._script.definitions
        )

    def _noting_name(self, obj: Any, module: types.ModuleType, reduced: Any) -> Any:
        home, name = obj.__module__, obj.__qualname__
        outermost = name.partition(".")[0]
        is_method = name != outermost and not isinstance(obj, type)
        if reduced is not NotImplemented and not is_method and _is_at_its_name(obj, module):
            self.named += [(home, outermost, vars(module).get(outermost)), (home, name, obj)]
            self._note_packages(home)
        return reduced

    def _note_packages(self, name: str) -> None:
        while name:
            if path := getattr(sys.modules.get(name), "__path__", None):
                self.packages[name] = [*path]
            name = name.rpartition(".")[0]

    def _reduce_module(self, module: types.ModuleType) -> Any:
        self._note_packages(module.__name__)
        left_out = ("__builtins__", "__loader__", "__spec__", "__path__")
        contents = {name: value for name, value in vars(module).items() if name not in left_out}
        return _module_named, (module.__name__,), contents, None, None, _fill_module


def publish(named: list[tuple[str, str, Any]], packages: dict[str, list[str]]) -> None:
    """Gives what came by value the names that it has in the caller, so that plain pickle can write
    it again, and the caller can read that.
    """
    for module, name, obj in named:
        if "." in name:
            obj.__qualname__ = name  # cloudpickle drops a nested class's.
        else:
            setattr(_module_named(module), name, obj)
    for package, path in packages.items():
        vars(_module_named(package)).setdefault("__path__", path)


def has_left_from_here(cls: type) -> bool:
    return id(cls) in _sent_classes


def _is_at_its_name(obj: Any, module: object) -> bool:
    path = obj.__qualname__.split(".")
    return functools.reduce(lambda found, name: getattr(found, name, None), path, module) is obj


def _module_named(name: str) -> types.ModuleType:
    if name not in sys.modules:
        sys.modules[name] = types.ModuleType(name)
        package, _, last = name.rpartition(".")
        if package:
            vars(_module_named(package)).setdefault(last, sys.modules[name])
    return sys.modules[name]


def _fill_module(module: types.ModuleType, contents: dict[str, object]) -> None:
    for name, value in contents.items():
        vars(module).setdefault(name, value)  # If the reader has the module, its own values stay.


def names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def _load_code(marshalled: bytes, source: Any) -> Any:
    """`source` holds the lines of code that is in no file, such as a notebook's cell."""
    code = marshal.loads(marshalled)
    if source:
        linecache.cache.setdefault(code.co_filename, source)
    return code


def _is_importable(module: types.ModuleType) -> bool:
    """False for source that was loaded by its path, or from a directory that has since left
    `sys.path`, as pytest, plugin systems and model hubs do.
    """
    name, file = module.__name__, vars(module).get("__file__")
    is_source = str(file).endswith(".py") if file else "__path__" in vars(module)
    if name in ("__main__", main_module.WORKER_NAME) or not is_source:
        return True
    if sys.modules.get(name) is not module:
        return True  # Renamed, which cloudpickle cannot send by value.
    package = name.partition(".")[0]
    if package in ("cloudpickle", "pjrt_bridge"):  # Every worker has these, and asking is slow.
        return True
    finders = (getattr(finder, "find_spec", None) for finder in sys.meta_path)
    return any(find_spec(package, None) for find_spec in finders if find_spec)

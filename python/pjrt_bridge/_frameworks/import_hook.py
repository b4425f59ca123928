"""Acting on a module once the program has imported it, without importing it ourselves."""

import importlib.util
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType

# In a forked worker, the preloaded modules. They are loaded, though the job may have yet to import
# them, and will not pass through a finder one by one.
preloaded: list[Mapping[str, ModuleType]] = []


def when_imported(name: str, act: Callable[[ModuleType], None]) -> None:
    """Calls `act` now if the module is loaded, and otherwise when it is."""
    if loaded := [modules[name] for modules in (sys.modules, *preloaded) if name in modules]:
        act(loaded[0])
    else:
        sys.meta_path.insert(0, _Finder(name, act))


class _Finder:
    def __init__(self, name: str, act: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._act = act

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self._act(module)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec

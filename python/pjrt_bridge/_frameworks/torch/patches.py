"""Applies our remedies to torch.distributed, without importing it."""

import functools
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from pjrt_bridge._frameworks.torch import groups, stores

_PACKAGE = "torch.distributed"


@functools.cache
def install() -> None:
    """Takes effect now if torch is imported, and otherwise when it is."""
    if _PACKAGE in sys.modules:
        _patch(sys.modules[_PACKAGE])
    else:
        sys.meta_path.insert(0, _WhenImported())


def _patch(distributed: ModuleType) -> None:
    if distributed.is_available():
        groups.keep_alive(distributed)
        stores.keep_launches_apart(distributed)


class _WhenImported:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != _PACKAGE:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec

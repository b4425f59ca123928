"""Accelerators that other packages offer. The core asks only when it meets an unknown name."""

import importlib.metadata
import json
from collections.abc import Mapping
from pathlib import Path

from pjrt_bridge._errors import FailedPreconditionError, InvalidArgumentError
from pjrt_bridge._extension import Accelerator, OptionValue

_GROUP = "pjrt_bridge.accelerators"


def names() -> list[str]:
    return sorted({entry.name.lower() for entry in importlib.metadata.entry_points(group=_GROUP)})


def load(name: str) -> Accelerator:
    """An entry point names an `Accelerator`, or something to call for one, such as its class."""
    entries = [e for e in importlib.metadata.entry_points(group=_GROUP) if e.name.lower() == name]
    packages = sorted({entry.dist.name for entry in entries if entry.dist})
    if len({entry.value for entry in entries}) > 1:
        raise FailedPreconditionError(
            f"Several packages offer an accelerator named {name}: {', '.join(packages)}.",
            "Uninstall all but one.",
        )
    refusal = f"Cannot load the {name} accelerator from {entries[0].value}"
    remedy = f"Reinstall or upgrade {' '.join(packages)}, or report this to its maintainers."
    try:
        target = entries[0].load()
        accelerator = target if isinstance(target, Accelerator) else target()
    except (Exception, SystemExit) as error:
        raise FailedPreconditionError(f"{refusal}: {error!r}", remedy) from error
    if not isinstance(accelerator, Accelerator):
        raise FailedPreconditionError(f"{refusal}: it is no pjrt_bridge.Accelerator.", remedy)
    if (own_name := str(getattr(accelerator, "name", None))).strip().lower() != name:
        raise FailedPreconditionError(f"{refusal}: it calls itself {own_name}.", remedy)
    return accelerator


def read_plugin_file(path: str) -> tuple[str, Mapping[str, OptionValue]]:
    """The library and the create options in one of JAX's plugin files."""
    try:
        described = json.loads(Path(path).read_bytes())
        return described["library_path"], described.get("create_options") or {}
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InvalidArgumentError(
            f"Cannot read the plugin file {path}: {error!r}",
            'Write {"library_path": "/path/to/plugin.so", "create_options": {}}.',
        ) from error

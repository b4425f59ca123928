"""What the installed packages say about a plugin, read without importing any of them."""

import importlib.metadata
import itertools
import re
from collections.abc import Iterator
from pathlib import Path


def owner_of(plugin: str) -> tuple[str, str] | None:
    """The name and version of the package that installed this file."""
    wanted = Path(plugin).resolve()
    for package in importlib.metadata.distributions():
        # Listing every package's files would take seconds.
        if wanted.name not in (package.read_text("RECORD") or ""):
            continue
        files = (file for file in package.files or () if file.name == wanted.name)
        if any(Path(file.locate()).resolve() == wanted for file in files):
            return package.name.lower().replace("_", "-"), package.version
    return None


def conflict(name: str, version: str) -> tuple[str, str] | None:
    """A problem and its remedy, if torch_xla or TorchTPU is built for another version."""
    for framework, installed, relation, wanted in _requirements_on(name):
        if relation == "==" and version != wanted:
            return (
                f"{framework} {installed} is built for {name} {wanted}, not {version}.",
                f"Run `pip install {name}=={wanted}`.",
            )
        if relation == ">=" and _release(version) < _release(wanted):
            return (
                f"{framework} {installed} needs {name} {wanted} or later, not {version}.",
                f"Run `pip install --upgrade {name}`.",
            )
    return None


def _requirements_on(name: str) -> Iterator[tuple[str, str, str, str]]:
    """Each as the framework's name and version, then a relation and the version that it names."""
    pattern = re.compile(rf"{re.escape(name)}\s*\(?\s*(==|>=)\s*([\w.+]+)")
    for framework in ("torch_xla", "torch_tpu"):
        for package in importlib.metadata.distributions(name=framework):
            for found in filter(None, map(pattern.match, package.requires or ())):
                yield framework, package.version, found[1], found[2]


def _release(version: str) -> list[int]:
    return [int(part) for part in itertools.takewhile(str.isdigit, version.split("."))]

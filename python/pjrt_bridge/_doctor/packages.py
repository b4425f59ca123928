"""What the installed packages say about a plugin, read without importing any of them."""

import importlib.metadata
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
    """A problem and its remedy, if the installed torch_xla is built for another version."""
    for torch_xla in importlib.metadata.distributions(name="torch_xla"):
        for requirement in torch_xla.requires or ():
            package, _, pinned = requirement.partition(";")[0].replace(" ", "").partition("==")
            if package.rstrip("(") == name and (pinned := pinned.rstrip(")")) not in ("", version):
                return (
                    f"torch_xla {torch_xla.version} is built for {name} {pinned}, not {version}.",
                    f"Run `pip install {name}=={pinned}`.",
                )
    return None

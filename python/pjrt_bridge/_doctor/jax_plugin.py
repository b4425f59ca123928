"""Whether the installed JAX can use a PJRT plugin. Our own client needs none of this."""

import importlib.metadata
import re


def _version(package: str) -> str | None:
    return next((found.version for found in importlib.metadata.distributions(name=package)), None)


def fit(package: str, version: str) -> str:
    """A fact about the plugin's `package`. Empty without JAX, or if that is not one of JAX's."""
    named = re.fullmatch(r"(jax-\w+)-pjrt", package)
    jaxlib = _version("jaxlib")
    if not (named and jaxlib):
        return ""
    companion = f"{named[1]}-plugin"
    if _version(companion) == version == jaxlib:
        return f"jaxlib and {companion} are {version} too."
    return (
        f"JAX needs jaxlib ({jaxlib}), {companion} ({_version(companion) or 'not installed'}) and "
        f"{package} ({version}) from one release. Run `pip install --upgrade jax {companion}`."
    )

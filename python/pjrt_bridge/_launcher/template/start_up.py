"""Python's start-up hooks, which run once in the template, where each worker would run its own."""

import os
import re
import site
import sys
from pathlib import Path

from pjrt_bridge._launcher.system import imports

# The .pth files that we know, by name. The first kind only helps to find modules. Each in
# `_SWITCHED` does nothing unless a variable with its prefix is set.
_FOR_FINDING = re.compile(
    r"distutils-precedence|_+editable.*|_virtualenv|easy-install|.*-nspkg|cmeel|_cuda_\w+_redirector"
)
_SWITCHED = {
    "a1_coverage": "COVERAGE_PROCESS_",
    "pytest-cov": "COV_CORE_",
    "coloredlogs": "COLOREDLOGS_",
}
VARIABLE_PREFIXES = tuple(_SWITCHED.values())
_DEBIANS = "/etc/python3"  # Its sitecustomize installs Ubuntu's crash reporter.


def unknown_hook() -> str | None:
    """The file of a start-up hook whose effects a fork may not share, if there is one."""
    directories = [*site.getsitepackages(), *[site.USER_SITE or ""] * bool(site.ENABLE_USER_SITE)]
    for file in (Path(each, name) for each in directories for name in imports.entries(each)):
        if file.suffix == ".pth" and not _FOR_FINDING.fullmatch(file.stem):
            is_on = any(name.startswith(_SWITCHED.get(file.stem, "")) for name in os.environ)
            if is_on and re.search(rb"(?m)^import[ \t]", imports.source_of(file)):
                return str(file)
    for name in ("sitecustomize", "usercustomize"):
        hook = getattr(sys.modules.get(name), "__file__", None)
        if hook and not os.path.realpath(hook).startswith(_DEBIANS):
            return str(hook)
    return None

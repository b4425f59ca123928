"""NumPy."""

import sys
from typing import Any

from pjrt_bridge._frameworks.framework import Framework


def _reseed(numpy: Any) -> None:
    if random := sys.modules.get("numpy.random"):
        random.seed()


FRAMEWORK = Framework("numpy", preloads=("numpy",), after_fork=_reseed)

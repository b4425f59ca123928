"""SymPy, which torch imports. Its import draws random numbers, but only to order its own work."""

from pjrt_bridge._frameworks.framework import Framework

FRAMEWORK = Framework("sympy")

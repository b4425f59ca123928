"""SciPy. Its import draws random numbers, but only for the examples in its docstrings."""

from pjrt_bridge._frameworks.framework import Framework

FRAMEWORK = Framework("scipy", passing_generators=("scipy.stats._distribution_infrastructure",))

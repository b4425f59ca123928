"""joblib, which scikit-learn imports.

Its resource tracker has a `__del__`, but the tracker's process also ends when its pipe is closed.
"""

from pjrt_bridge._frameworks.framework import Framework

FRAMEWORK = Framework("joblib")

"""The C library, with whatever else the process has loaded globally."""

import ctypes

libc = ctypes.CDLL(None)

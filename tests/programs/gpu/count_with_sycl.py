"""`count_with_sycl.py PLUGIN SELECTOR...`: how many GPUs the plugin's SYCL runtime has under each.

A selector at which the runtime throws leaves none.
"""

import ctypes
import os
import re
import resource
import subprocess
import sys

GPU, DEVICE_SIZE = 2, 16  # sycl::info::device_type::gpu, and sizeof(sycl::device).

plugin, *selectors = sys.argv[1:]
linked = subprocess.check_output(["ldd", plugin], text=True, timeout=60)
sycl = ctypes.CDLL(re.search(r"libsycl\S* => (\S+)", linked)[1])
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
counts = {}
for selector in selectors:
    if os.fork() == 0:  # The runtime reads the variable only once.
        os.environ["ONEAPI_DEVICE_SELECTOR"] = selector
        vector = (ctypes.c_size_t * 3)()
        sycl._ZN4sycl3_V16device11get_devicesENS0_4info11device_typeE(vector, GPU)
        os._exit((vector[1] - vector[0]) // DEVICE_SIZE)
    counts[selector] = max(os.waitstatus_to_exitcode(os.wait()[1]), 0)
print(counts)

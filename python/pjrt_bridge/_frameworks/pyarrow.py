"""pyarrow, which pandas and datasets import.

Loading it starts a thread of its allocator, jemalloc, which only returns unused memory. jemalloc
holds its locks across a fork, and in the child does that work without the thread.
"""

from pjrt_bridge._frameworks.framework import Framework

FRAMEWORK = Framework("pyarrow", forkable_threads=("jemalloc_bg_thd",))

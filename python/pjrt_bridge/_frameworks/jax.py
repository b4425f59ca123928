"""JAX. Importing it makes no backend."""

from pjrt_bridge._frameworks.framework import Framework

FRAMEWORKS = [Framework("jax"), Framework("jaxlib")]

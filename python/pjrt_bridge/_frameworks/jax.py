"""JAX. Importing it makes no backend."""

from pjrt_bridge._frameworks.framework import Framework

FRAMEWORKS = [Framework(package, is_vouched=True) for package in ("jax", "jaxlib")]

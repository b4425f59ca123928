"""Lightning, under each of its packages' names."""

from pjrt_bridge._frameworks.framework import Framework

FRAMEWORKS = [
    Framework(package, reads_rank=True)
    for package in ("lightning", "lightning_fabric", "pytorch_lightning")
]

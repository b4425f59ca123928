"""torch_xla. Importing it makes no client."""

from pjrt_bridge._frameworks.framework import Framework

FRAMEWORK = Framework("torch_xla", companions={"torch_xla": ("torch._dynamo",)}, is_assumed=True)

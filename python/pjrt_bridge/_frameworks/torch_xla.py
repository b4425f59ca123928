"""torch_xla. Importing it makes no client."""

from pjrt_bridge._frameworks.framework import Framework

FRAMEWORK = Framework("torch_xla", is_vouched=True)

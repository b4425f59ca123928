import os
import sys

was_preloaded = "torch" in sys.modules

import torch  # noqa: E402

os.write(1, f"{(torch.ones(3).sum().item(), hasattr(torch, 'tpu'), was_preloaded)}\n".encode())

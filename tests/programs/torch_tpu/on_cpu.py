import os
import sys

import torch

was_preloaded = "Arrival" in str(sys.meta_path)  # Our finder, in a worker that has held libraries.

os.write(1, f"{(torch.ones(3).sum().item(), hasattr(torch, 'tpu'), was_preloaded)}\n".encode())

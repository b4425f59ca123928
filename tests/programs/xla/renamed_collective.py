"""As a later torch_xla might, makes xm.all_to_all use a new name in the compiled module."""

import torch_xla
import torch_xla.core.xla_model as xm

from pjrt_bridge.integrations import torch_xla as xmp

torch_xla._XLAC._xla_exchange = torch_xla._XLAC._xla_all_to_all
code = xm.all_to_all.__code__
names = tuple(name.replace("_xla_all_to_all", "_xla_exchange") for name in code.co_names)
xm.all_to_all.__code__ = code.replace(co_names=names)

if __name__ == "__main__":
    xmp.spawn(abs, nprocs=2)

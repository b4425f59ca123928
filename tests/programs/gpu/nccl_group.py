"""`nccl_group.py BACKEND ENDING`: a replica leaves process_group() by "return", "exit" or "raise".

With "raise" only the last rank does, while the others wait.
"""

import sys
import time

import torch
import torch.distributed as dist

import pjrt_bridge as pb
from pjrt_bridge.integrations.torch import process_group

backend, ending = sys.argv[1:]
with process_group(backend or None) as device:
    dist.all_reduce(torch.ones(1).to(device))
    timeout = dist.group.WORLD._get_backend(device).options._timeout
    is_current = torch.cuda.current_device() == device.index
    print((pb.global_ordinal(), str(device), is_current, timeout.total_seconds()), flush=True)
    pb.barrier()
    if ending == "exit":
        sys.exit(0)
    if ending == "raise" and pb.global_ordinal() == pb.world_size() - 1:
        raise ValueError("the real cause")
    if ending == "raise":
        time.sleep(150)

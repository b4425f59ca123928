"""A job whose processes write down what torch gave them. Usage: job.py USE [SPAWN_OPTIONS_JSON]

USE is `group` for process_group(), `plain` for torch's own group, or `client` for none.
"""

import json
import os
import sys

import torch
import torch.distributed as dist

import pjrt_bridge as pb
from pjrt_bridge.integrations.torch import process_group


def describe(device):
    return {
        "device": torch.ones(1).to(device).cpu().item() and device.type,
        "group": dist.is_initialized()
        and [dist.get_backend(), dist.get_rank(), dist.get_world_size()],
    }


def work(rank, use):
    if use == "group":
        with process_group() as device:
            seen = describe(device)
            pb.barrier()
    else:
        if use == "plain":
            dist.init_process_group("tpu_dist")
        seen = describe(torch.device("tpu"))
        if use == "plain":
            pb.barrier()
    # Python's view, which TorchTPU's own setenv does not change.
    seen |= {"rank": rank, "pid": os.getpid(), "ours": dict(os.environ)}
    with open(f"{os.environ['TPU_LOG_DIR']}/report-{rank}", "w") as report:
        json.dump(seen, report)


if __name__ == "__main__":
    if sys.argv[2:]:
        pb.spawn(work, [sys.argv[1]], **json.loads(sys.argv[2]))
    else:
        work(pb.global_ordinal(), sys.argv[1])

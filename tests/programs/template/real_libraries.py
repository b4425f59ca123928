"""Prints what workers see of the real libraries, launch by launch.

Usage: real_libraries.py (fork | fresh) LAUNCHES
"""

import json
import os
import random
import sys
import tempfile

import pjrt_bridge as pb


def work(rank):
    was_preloaded = {"lightning", "jax", "transformers.trainer"} <= sys.modules.keys()

    import jax
    import numpy as np
    import sympy.core.random
    import torch
    import torch._dynamo
    import torchmetrics.utilities.prints
    from lightning.pytorch.utilities import rank_zero_only
    from transformers import BertConfig, BertModel, Trainer, set_seed  # noqa: F401

    unseeded = [random.random(), np.random.rand(), torch.rand(1, dtype=torch.float64).item()]
    unseeded.append(sympy.core.random.random())
    set_seed(rank)
    config = BertConfig(vocab_size=64, hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    model = BertModel(config)
    facts = {
        "ranks": [rank_zero_only.rank, torchmetrics.utilities.prints.rank_zero_only.rank],
        "output": model(torch.arange(8)[None]).pooler_output.tolist(),
        "jax": [jax.default_backend(), float(jax.random.uniform(jax.random.key(rank)))],
        "threads": torch.get_num_threads(),
        "debug directory": os.path.dirname(torch._dynamo.config.debug_dir_root) == os.getcwd(),
        "sweep": os.environ["SWEEP"],
    }
    with open(f"/proc/{os.getppid()}/stat") as keeper:
        template = keeper.read().rpartition(")")[2].split()[1]
    return {"facts": facts, "unseeded": unseeded, "preloaded": was_preloaded, "template": template}


if __name__ == "__main__":
    launches = []
    for index in range(int(sys.argv[2])):
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            env = {"SWEEP": "last" if index == int(sys.argv[2]) - 1 else index}
            preload = sys.argv[1] == "fork"
            launches.append(pb.spawn(work, nprocs=2, accelerator="cpu", preload=preload, env=env))
    print(json.dumps(launches))

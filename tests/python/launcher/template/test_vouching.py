"""Each library on our list gives a fork what it gives a fresh worker."""

import re

import pytest

from pjrt_bridge import _frameworks
from support import vouching
from support.running import needs

IMPORTS = """
import numpy, scipy.stats, scipy.optimize, sympy, joblib, pyarrow.compute, pandas, tqdm.auto
import sklearn.linear_model, sklearn.model_selection
import torch, torch.distributed.fsdp, torch.utils.data, torchmetrics
import huggingface_hub, accelerate, datasets
from huggingface_hub import HfApi
from transformers import AutoModel, AutoTokenizer, BertModel, Trainer, pipeline
import peft, lightning, lightning_fabric, pytorch_lightning, jaxlib, jax.numpy
"""
LAZY = "import torch._dynamo, torch.distributed.algorithms.ddp_comm_hooks"


def test_every_library_on_the_list_is_compared():
    with_another_torch = {"torchvision", "torch_xla"}  # See tests/xla.
    assert _frameworks.VOUCHED - {*re.findall(r"\w+", IMPORTS)} == with_another_torch


@pytest.mark.slow
@needs("peft")
@pytest.mark.parametrize("is_untidy", [False, True])
def test_a_fork_is_as_a_fresh_worker(tmp_path, is_untidy):
    assert vouching.compare(tmp_path, IMPORTS + LAZY, is_untidy) == {}


@pytest.mark.slow
@needs("torch")
def test_also_when_a_lazy_module_comes_after_the_jobs_own_set_up(tmp_path):
    job = """
import io, logging.config, random, sys, torch
random.seed(1), torch.manual_seed(1), logging.config.dictConfig({"version": 1})
assert "torch._dynamo" not in sys.modules and "_dynamo" not in vars(torch)
sys.stderr = io.StringIO()
torch.optim.SGD([torch.ones(1)])
"""
    assert vouching.compare(tmp_path, job, is_untidy=False) == {}

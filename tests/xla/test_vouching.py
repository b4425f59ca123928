"""The libraries on our list that need this environment's torch. See the template's test."""

import re

import pytest

from support import vouching


@pytest.mark.parametrize("is_untidy", [False, True])
def test_a_fork_is_as_a_fresh_worker(tmp_path, is_untidy):
    imports = "import torch, torchvision.transforms.v2, torch_xla.core.xla_model"
    found = vouching.compare(tmp_path, imports, is_untidy)
    # This torch writes modules that it generates to a temporary directory, which forks share.
    assert [key for key in found if not re.search("^path$|_remote_module|INSTANTIATED_", key)] == []

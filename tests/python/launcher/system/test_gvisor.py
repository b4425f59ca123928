"""The launcher in gVisor's sandbox, whose /proc and sockets say less than Linux's."""

import os
import shutil

import pytest

from support.running import answer_of


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("runsc") or os.geteuid() != 0, reason="needs runsc and root")
def test_workers_exchanges_stacks_and_kept_templates(tmp_path):
    state = f"--root={tmp_path / 'state'}"
    runsc = ["runsc", state, "--platform=ptrace", "--network=none", "--ignore-cgroups", "do"]
    assert answer_of("launches/sandboxed.py", tmp_path, prefix=runsc, timeout=600) == {
        "workers": [([0, 1], str(n), ["pjrt-bridge", "rank", str(n)]) for n in range(2)],
        "stack": True,
        "reused": True,
        "kept": True,
    }

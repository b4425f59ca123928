"""The same programs on our `torch_multiprocessing` and on torch's own."""

import sys

import pytest

from support.running import PROGRAMS, answer, run

pytestmark = pytest.mark.slow


def test_programs_see_what_they_see_under_torch():
    program = PROGRAMS / "like_torch/multiprocessing_jobs.py"
    env = {"RANK": "9", "WORLD_SIZE": "not ours to read"}
    ours, torchs = (run(sys.executable, program, whose, env=env) for whose in ("ours", "torch"))
    assert ours.stdout == torchs.stdout
    assert ours.stdout.splitlines()[-1].startswith("tensor([3., 3.])")


def test_it_has_torchs_names_and_signatures():
    code = """
        import inspect, torch.multiprocessing as theirs
        from pjrt_bridge.integrations import torch_multiprocessing as ours
        shape = lambda fn: [(p.name, p.default) for p in inspect.signature(fn).parameters.values()]
        changed = [n for n in dir(theirs) if n[0] != "_" and getattr(ours, n) is not getattr(theirs, n)]
        print({name: shape(getattr(ours, name)) == shape(getattr(theirs, name)) for name in changed})
    """
    assert answer(code) == {"spawn": True, "start_processes": True}

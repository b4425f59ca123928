"""The template with a CUDA build of torch, which this environment has, on the stand-in driver."""

import ast
import sys

from support.running import ROOT, require_namespaces, run


def test_preloading_it_leaves_the_driver_asleep(tmp_path, monkeypatch):
    require_namespaces("m")
    monkeypatch.delenv("PJRT_DEVICE")
    log = tmp_path / "driver.log"
    stand_in = [sys.executable, "-m", "support.stand_in_cuda", tmp_path / "cuda"]
    # torch keeps its own CUDA runtime, so that any call that it makes reaches the driver.
    job = ["env", "-u", "LD_PRELOAD", sys.executable, ROOT / "tests/programs/xla/cuda_torch.py"]
    caller, workers = ast.literal_eval(run(*stand_in, *job, env={"STAND_IN_LOG": str(log)}).stdout)
    assert [facts for _, *facts in workers] == [[True, True, 2]] * 2
    woke = {int(line.split()[0]) for line in log.read_text().splitlines()}
    assert woke == {caller, *(pid for pid, *_ in workers)}

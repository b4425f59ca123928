"""The wheel that `make` installed here works in an empty environment, outside the checkout.

`make test-pythons` also runs this on the oldest and newest Python, with wheels from the sdist.
"""

import importlib.metadata
import json
import shutil
import sys

import pytest

from support.running import ROOT, run

ALONE = {"PYTHONPATH": ""}


@pytest.mark.slow
def test_the_wheel_needs_nothing_but_its_dependencies(tmp_path):
    origin = json.loads(importlib.metadata.distribution("pjrt-bridge").read_text("direct_url.json"))
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    bin_, options = tmp_path / "venv/bin", {"env": ALONE, "cwd": tmp_path}
    run(bin_ / "pip", "install", origin["url"], timeout=600, **options)
    assert "torch" not in run(bin_ / "pip", "list", **options).stdout
    doctor = run(bin_ / "pjrt-bridge", "doctor", "--accelerator", "cpu", **options)
    assert "cpu: ok" in doctor.stdout
    example = shutil.copy(ROOT / "examples/all_reduce.py", tmp_path)
    assert run(bin_ / "python", example, **options).stdout.endswith("16.0 across workers\n")

"""Workers forked from a template that holds real libraries, beside fresh ones."""

import json
import sys

import pytest

import pjrt_bridge as pb
from pjrt_bridge import _frameworks
from support.libraries import template_pid
from support.running import COMMAND, PROGRAMS, ROOT, needs, run, without_network

pytestmark = [pytest.mark.slow, needs("transformers")]


@needs("datasets")
def test_libraries_for_data_are_preloaded_at_once_and_give_what_fresh_workers_get():
    def workers(*flags):
        program = PROGRAMS / "template/data_libraries.py"
        done = run(COMMAND, "run", "-n", 2, *flags, program, env={"OMP_NUM_THREADS": "3"})
        assert ("sklearn.linear_model was preloaded" in done.stderr) == ("-v" in flags)
        return [json.loads(line) for line in done.stdout.splitlines()]

    forked, fresh = workers("-v"), workers("--preload", "none")
    assert [worker["facts"] for worker in forked] == [worker["facts"] for worker in fresh]
    assert len({number for worker in forked for number in worker["unseeded"]}) == 8


@needs("multiprocess")
def test_multiprocess_starts_from_each_launchs_directory(tmp_path, monkeypatch):
    def work(rank):
        return template_pid(), sys.modules["multiprocess.process"].ORIGINAL_DIR

    ((template, _),) = pb.spawn(work, preload="multiprocess", timeout=120)
    monkeypatch.chdir(tmp_path)
    assert pb.spawn(work, preload="multiprocess", timeout=120) == [(template, str(tmp_path))]


@needs("wandb")
def test_the_usual_tools_around_transformers_cost_no_warm_start():
    script = ROOT / "benchmarks/first_step/with_untidy.py"
    env = {"PYTHONPATH": str(ROOT / "benchmarks"), "HF_HUB_OFFLINE": "1"}
    said = run(
        *without_network(), COMMAND, "run", "-v", "-n", 1, script, "worker", 0, env=env
    ).stderr
    assert "transformers:Trainer was preloaded" in said and "for itself" not in said


def test_each_companion_exists():
    names = sorted({name for names in _frameworks.COMPANIONS.values() for name in names})
    code = f"import importlib.util as u; print([n for n in {names} if not u.find_spec(n)])"
    assert run(sys.executable, "-c", code).stdout == "[]\n"

"""Workers forked from a template that holds real libraries, beside fresh ones."""

import json
import sys

import pytest

import pjrt_bridge as pb
from pjrt_bridge import _frameworks
from support.libraries import template_pid
from support.running import COMMAND, PROGRAMS, needs, run, without_network

pytestmark = [pytest.mark.slow, needs("transformers"), needs("lightning"), needs("jax")]


def launches(*arguments):
    program = PROGRAMS / "template/real_libraries.py"
    env = {"JAX_PLATFORMS": "cpu"}
    done = run(*without_network(), sys.executable, program, *arguments, env=env, timeout=600)
    assert "pjrt-bridge" not in done.stderr
    return json.loads(done.stdout)


def test_they_are_learned_once_and_give_what_fresh_workers_get():
    forked, (fresh,) = launches("fork", 3), launches("fresh", 1)
    assert [[worker["preloaded"] for worker in launch] for launch in forked] == [
        [False] * 2,
        [True] * 2,
        [True] * 2,
    ]
    assert len({worker["template"] for launch in forked for worker in launch}) == 1
    assert [worker["facts"] for worker in forked[-1]] == [worker["facts"] for worker in fresh]
    assert [worker["facts"]["ranks"] for worker in forked[-1]] == [[0, 0], [1, 1]]
    drawn = [number for launch in forked for worker in launch for number in worker["unseeded"]]
    assert len({*drawn}) == len(drawn) == 24


@needs("datasets")
def test_libraries_for_data_are_preloaded_at_once_and_give_what_fresh_workers_get():
    def workers(*flags):
        program = PROGRAMS / "template/data_libraries.py"
        # Not the one thread that the template imports with.
        done = run(COMMAND, "run", "-n", 2, *flags, program, env={"OMP_NUM_THREADS": "3"})
        assert "pjrt-bridge" not in done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    forked, fresh = workers(), workers("--preload", "none")
    assert [worker["preloaded"] for worker in forked + fresh] == [True, True, False, False]
    assert [worker["facts"] for worker in forked] == [worker["facts"] for worker in fresh]
    assert len({number for worker in forked for number in worker["unseeded"]}) == 8


@needs("multiprocess")
def test_multiprocess_starts_from_each_launchs_directory(tmp_path, monkeypatch):
    def work(rank):
        return template_pid(), sys.modules["multiprocess.process"].ORIGINAL_DIR

    ((template, _),) = pb.spawn(work, preload="multiprocess", timeout=120)
    monkeypatch.chdir(tmp_path)
    assert pb.spawn(work, preload="multiprocess", timeout=120) == [(template, str(tmp_path))]


@pytest.mark.parametrize("module", sorted(_frameworks.PASSING_GENERATORS))
def test_a_module_that_is_said_to_keep_no_generator_keeps_none(module):
    count = "print(sum(issubclass(type(x), numpy.random.BitGenerator) for x in gc.get_objects()))"
    code = f"import gc, numpy.random; {count}; import {module}; gc.collect(); {count}"
    before, after = run(sys.executable, "-c", code).stdout.split()
    assert before == after != "0"


def test_each_companion_exists():
    names = sorted({name for names in _frameworks.COMPANIONS.values() for name in names})
    code = f"import importlib.util as u; print([n for n in {names} if not u.find_spec(n)])"
    assert run(sys.executable, "-c", code).stdout == "[]\n"

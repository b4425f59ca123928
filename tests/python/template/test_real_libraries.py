"""Workers forked from a template that holds transformers, Lightning and JAX, beside fresh ones."""

import json
import sys

import pytest

from support.running import PROGRAMS, needs, run, without_network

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

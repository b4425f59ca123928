"""Every test here runs twice: with workers forked from the template, and as fresh interpreters."""

import functools
import sys

import pytest

import pjrt_bridge as pb
from support.running import write

PREAMBLE = """
import atexit, functools, os, pathlib, signal, subprocess, sys, time
import pjrt_bridge as pb
from support.workers import announce, await_file

HERE = pathlib.Path(__file__).parent
spawn = functools.partial(pb.spawn, preload={preload})
"""


@pytest.fixture(params=[None, False], ids=["template", "fresh"])
def preload(request):
    return request.param


@pytest.fixture
def spawn(preload):
    return functools.partial(pb.spawn, preload=preload, timeout=120)


@pytest.fixture
def script(preload, tmp_path):
    """Writes a caller, with `spawn` and `HERE` defined, and returns the command that runs it."""

    def make(code):
        path = write(tmp_path / "job.py", code)
        path.write_text(PREAMBLE.format(preload=preload) + path.read_text())
        return [sys.executable, path]

    return make

"""Every test here runs twice: with workers forked from the template, and as fresh interpreters."""

import functools
import shutil
import sys

import pytest

import pjrt_bridge as pb
from support.running import PROGRAMS, write

PREAMBLE = """
import atexit, functools, os, pathlib, signal, subprocess, sys, time
import pjrt_bridge as pb
from support.workers import announce, await_file

HERE = pathlib.Path(__file__).parent
spawn = functools.partial(pb.spawn, preload={preload})
"""


@pytest.fixture(
    params=[None, pytest.param(False, marks=pytest.mark.slow)], ids=["template", "fresh"]
)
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


@pytest.fixture
def program(preload, tmp_path, monkeypatch):
    """The same for a file in tests/programs/callers, which imports both from `support.caller`."""
    monkeypatch.setenv("CALLER_PRELOAD", str(preload))
    return lambda name: [
        sys.executable,
        shutil.copy(PROGRAMS / "callers" / name, tmp_path / "job.py"),
    ]

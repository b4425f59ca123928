import ast
import sys

import pytest

import pjrt_bridge as pb
from support.libraries import Site
from support.running import COMMAND, PROGRAMS, run, write

PREAMBLE = "import os, sys\nfrom support.libraries import look, template_pid\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """On the path of this process and of its commands."""
    site = Site(tmp_path / "site-packages")
    monkeypatch.syspath_prepend(site.directory)
    monkeypatch.setenv("PYTHONPATH", str(site.directory), prepend=":")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # A cache would outlive a quick edit.
    yield site
    pb.shutdown()


@pytest.fixture
def job(tmp_path):
    """Writes job.py, in a directory of the user's own."""

    def make(code):
        path = write(tmp_path / "own/job.py", code)
        path.write_text(PREAMBLE + path.read_text())
        return path

    return make


@pytest.fixture
def outcome(job):
    """Runs a script under `run` with those flags, or with `None` under Python. Gives the Python
    literals that it printed, and its standard error.
    """

    def of(code, flags=(), **options):
        launcher = [sys.executable] if flags is None else [COMMAND, "run", *flags]
        done = run(*launcher, job(code), **options)
        return [ast.literal_eval(line) for line in done.stdout.splitlines()], done.stderr

    return of


@pytest.fixture(scope="session")
def native_code(tmp_path_factory):
    """The code of a library that loads a C++ one, as NATIVE."""
    path = tmp_path_factory.mktemp("native") / "library.so"
    run("c++", "-shared", "-fPIC", PROGRAMS / "template/native_library.cc", "-o", path)
    return f"import ctypes; NATIVE = ctypes.CDLL({str(path)!r})\n"

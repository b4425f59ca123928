"""A job gets from a preloaded library what it would get by importing it."""

import os

import pytest

import pjrt_bridge as pb
from support.libraries import named


@pytest.mark.slow
def test_a_library_that_reads_the_rank_gets_each_workers_own(site, outcome):
    site.install("peft", "RANK = int(os.environ.get('RANK', 0))")
    site.install("pandas", "RANK = int(dict(os.environ).get('RANK', 0))")
    for name in ("peft", "pandas"):
        assert sorted(outcome(f"import {name}\nprint({name}.RANK)", ["-n", 2])[0]) == [0, 1]


def test_a_named_library_sees_what_the_scripts_first_lines_set(site, outcome):
    site.install("lib", "MODE = os.environ.get('MODE')")
    code = "os.environ['MODE'] = 'fast'\nimport lib\nprint(look('lib', 'MODE'))"
    assert outcome(code, ["--preload", "lib"]) == ([(True, "fast")], "")


def test_what_a_library_prints_and_adds_to_the_path_reaches_workers(site, outcome):
    site.install("lib/_vendor/inner")
    site.install(
        "lib/__init__",
        "import sys; print(1); print('note', file=sys.stderr); sys.path.append(__path__[0] + '/_vendor')",
    )
    code = "import lib\nprint(look('lib')[0])\nimport inner"
    assert outcome(code, ["--preload", "lib"]) == ([1, True], "note\n")


def test_a_named_preloads_temporary_directory_lasts_as_long_as_the_template(site):
    site.install("lib", "import tempfile; KEPT = tempfile.TemporaryDirectory(); PATH = KEPT.name")
    _, path = named("PATH")
    assert os.path.exists(path)
    pb.shutdown()
    assert not os.path.exists(path)


def test_a_named_preloads_exit_handlers_run_once_and_its_objects_in_no_worker(site, tmp_path):
    note = f"lambda *_: print('ran', file=open({str(tmp_path / 'notes')!r}, 'a'), flush=True)"
    site.install(
        "lib",
        f"import atexit; atexit.register({note}); KEPT = type('T', (), dict(__del__={note}))()",
    )
    assert named(nprocs=2)[0] is True
    assert not (tmp_path / "notes").exists()
    pb.shutdown()
    assert (tmp_path / "notes").read_text() == "ran\n"

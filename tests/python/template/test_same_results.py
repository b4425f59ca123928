"""A job gets from a preloaded library what it would get by importing it."""

import os
import sys

import pytest

import pjrt_bridge as pb
from support.libraries import look, named
from support.running import run, write


def draws(site, code):
    """Whether `lib` was preloaded, and what its `draw()` gives two ranks in two launches."""
    site.install("lib", f"import random, secrets, uuid, numpy as np\n{code}")

    def work(rank):
        preloaded, draw = look("lib", "draw")
        return preloaded, draw()

    seen = [each for _ in range(2) for each in pb.spawn(work, nprocs=2, preload="lib")]
    return {preloaded for preloaded, _ in seen}, len({number for _, number in seen})


@pytest.mark.parametrize(
    ("code", "is_preloaded", "distinct"),
    [
        ("draw = random.Random().random", True, 4),
        ("draw = np.random.default_rng().random", True, 4),
        ("draw = np.random.RandomState().rand", True, 4),
        ("draw = np.random.default_rng(np.random.SeedSequence().spawn(2)[1]).random", True, 4),
        ("draw = np.random.rand", True, 4),
        ("draw = random.Random(1).random", True, 1),
        ("draw = np.random.default_rng(1).random", True, 1),
        ("random.seed(1); draw = random.random", False, 1),
        ("np.random.seed(1); draw = np.random.rand", False, 1),
        ("draw = uuid.uuid4().__str__", False, 4),
        ("draw = random.Random(secrets.randbits(32)).random", False, 4),
        ("draw = random.random().__str__", False, 4),
        ("draw = np.random.default_rng().random().__str__", False, 4),
        # rich draws while it is imported, which is harmless. A draw beside that one is not.
        ("import rich.console; draw = random.random", True, 4),
        ("import rich.console; draw = random.random().__str__", False, 4),
        ("import rich; draw = random.random().__str__; import rich.console", False, 4),
    ],
)
def test_generators_are_as_in_a_fresh_worker(site, code, is_preloaded, distinct):
    assert draws(site, code) == ({is_preloaded}, distinct)


def test_a_library_that_reads_the_rank_gets_each_workers_own(site, outcome):
    site.install("lib", "RANK = int(os.environ.get('RANK', 0))")
    assert sorted(outcome("import lib\nprint(lib.RANK)", ["-n", 3])[0]) == [0, 1, 2]


def test_a_setting_in_a_scripts_first_lines_is_honoured_with_no_loss_of_speed(site, outcome):
    site.install("lib", "MODE = os.environ.get('MODE')")
    code = """
        BEFORE = 'MODE' in os.environ
        os.environ["MODE"] = "fast"
        import lib
        print((BEFORE, *look("lib", "MODE")))
    """
    assert outcome(code) == ([(False, True, "fast")], "")


def test_a_setting_that_a_worker_makes_first_is_honoured_on_every_launch(site, capfd):
    site.install("lib", "MODE = os.environ.get('MODE')")
    site.install("other")

    def work(rank, mode):
        os.environ["MODE"] = mode
        import lib
        import other  # noqa: F401

        return lib.MODE, look("other")[0]

    assert [pb.spawn(work, [mode])[0] for mode in "abc"] == [("a", False), ("b", True), ("c", True)]
    assert capfd.readouterr().err == ""


def test_a_setting_that_comes_too_late_gets_one_warning(site, capfd):
    site.install("lib", "MODE = os.environ.get('MODE')")
    pb.spawn(lambda rank: os.environ.update(MODE="fast", OTHER="1"), nprocs=3, preload="lib")
    (warning,) = capfd.readouterr().err.splitlines()
    assert "changed MODE, but lib was preloaded" in warning
    assert "set the variable before the launch" in warning


def test_a_setting_that_would_be_too_late_in_any_process_gets_none(site, outcome):
    site.install("lib", "MODE = os.environ.get('MODE')")
    code = "import lib\nos.environ['MODE'] = 'fast'\nprint(look('lib', 'MODE'))"
    assert outcome(code) == ([(True, None)], "")


def test_a_change_of_path_that_comes_too_late_gets_a_warning(site, outcome, tmp_path):
    site.install("lib")
    vendored = write(tmp_path / "vendored/lib.py", "")
    code = f"sys.path.insert(0, {str(vendored.parent)!r})\nimport lib"
    assert f"leads to {vendored}, but another lib" in outcome(code, ["--preload", "lib"])[1]


def test_what_a_library_prints_and_adds_to_the_path_reaches_workers(site, outcome):
    site.install("lib/_vendor/inner")
    site.install(
        "lib/__init__",
        "import sys; print(1); print('note', file=sys.stderr); sys.path.append(__path__[0] + '/_vendor')",
    )
    code = "import lib\nprint(look('lib')[0])\nimport inner"
    assert outcome(code) == ([1, True], "note\n")


@pytest.mark.parametrize(
    "code",
    [
        "import atexit; atexit.register(write)",
        "import weakref; weakref.finalize(os, write)",
        "KEPT = type('T', (), dict(__del__=lambda self, write=write: write()))()",
        "def use(path): NATIVE.write_at_exit(path.encode())",
    ],
)
def test_an_unnamed_librarys_work_at_the_exit_is_done_in_each_worker(
    site, outcome, native_code, tmp_path, code
):
    head = "paths = []; use = paths.append\ndef write(paths=paths, open=open): open(*paths or ['in the template'], 'w').close()\n"
    site.install("lib", native_code + head + code)
    (out := tmp_path / "out").mkdir()
    printed, _ = outcome(
        "import lib\nlib.use(os.environ['RANK'])\nprint(look('lib')[0])", ["-n", 2], cwd=out
    )
    assert sorted(file.name for file in out.iterdir()) == ["0", "1"]
    assert printed == ["__del__" not in code] * 2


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


@pytest.mark.parametrize("allocator", ["pymalloc", "malloc", "debug"])
def test_preparing_the_heap_takes_little_memory_with_any_allocator(allocator):
    code = (
        "from pjrt_bridge import native; from pjrt_bridge._launcher.system import proc as p;"
        "before = p.resident_bytes(); native._prepare_heap_for_forks();"
        "print(p.resident_bytes() - before)"
    )
    assert int(run(sys.executable, "-c", code, env={"PYTHONMALLOC": allocator}).stdout) < 8 << 20

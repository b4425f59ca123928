"""The template holds the installed libraries that the job imports, and none of its own code."""

import logging
import sys

import psutil
import pytest

import pjrt_bridge as pb
from pjrt_bridge._launcher import imports
from pjrt_bridge._launcher.caller import sources
from support.libraries import look, named, template_pid
from support.running import wait_until, write

LAZY = """
    def __getattr__(name):
        if name != "Model":
            raise AttributeError(name)
        from lib.model import PID
        return PID
"""


def work(rank):
    import lib

    return lib.Model, look("lib")[0], look("lib.model")[0]


def test_the_first_launch_preloads_lazy_names_and_follows_own_modules(site, outcome, tmp_path):
    site.install("lib/__init__", LAZY)
    site.install("lib/model")
    site.install("other")
    write(tmp_path / "own/mine.py", "import other")
    code = """
        WAS_PRELOADED = "mine" in sys.modules
        import mine
        from lib import Model
        def work(rank):
            print([look(name)[0] for name in ("lib", "lib.model", "other")] + [WAS_PRELOADED])
        if __name__ == "__main__":
            work(0) if "RANK" in os.environ else __import__("pjrt_bridge").spawn(work)
    """
    assert outcome(code) == outcome(code, None) == ([[True, True, True, False]], "")


def test_a_later_launch_preloads_what_a_worker_imported(site):
    site.install("lib/__init__", LAZY)
    site.install("lib/model")
    assert [pb.spawn(work)[0][1:] for _ in range(3)] == [(False, False), (True, True), (True, True)]
    assert site.import_count("lib.model") == 2


def test_an_optional_import_that_fails_is_not_tried_again(site):
    site.install("lib/__init__", "try: import lib.optional\nexcept ImportError: pass")
    site.install("lib/optional", "import absent")

    def work(rank):
        import lib  # noqa: F401

        return template_pid()

    assert pb.spawn(work) == pb.spawn(work)
    assert site.import_count("lib.optional") == 2


def test_an_idle_template_learns_even_from_a_killed_worker(site):
    site.install("lib")

    def die(rank):
        import lib

        lib.os.kill(lib.PID, 9)

    with pytest.raises(pb.WorkerError):
        pb.spawn(die)
    wait_until(lambda: site.import_count("lib") == 2)


def test_a_library_that_was_only_asked_about_is_not_imported(site):
    site.install("lib")

    def ask(rank):
        import importlib.util

        if rank:
            import lib  # noqa: F401
        return bool(importlib.util.find_spec("lib")), "lib" in sys.modules

    assert [pb.spawn(ask) for _ in range(2)] == [[(True, False)]] * 2


def test_a_job_never_gets_a_library_that_only_another_job_imports(site):
    site.install("lib", "import json; json.PATCHED = True")

    def plain(rank):
        return hasattr(__import__("json"), "PATCHED"), template_pid()

    def patched(rank):
        import lib  # noqa: F401

        return look("lib")[0], template_pid()

    first, second, other, third, other_again = (
        pb.spawn(each)[0] for each in (patched, patched, plain, patched, plain)
    )
    assert (first[0], second[0], other[0]) == (False, True, False)
    assert (third, other_again) == (second, other)  # Each keeps its template.


def test_a_library_that_imports_the_users_module_is_left_to_workers(site, outcome, tmp_path):
    site.install("lib", "import settings")
    write(tmp_path / "own/settings.py", "print(repr('ran'))")
    assert outcome("import lib\nprint(look('lib')[0])")[0] == ["ran", False]


HAZARDS = {
    "a thread": "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
    "/dev/nvidiactl was opened": "NODE = open(os.environ['PJRT_BRIDGE_SYSROOT'] + '/dev/nvidiactl')",
    "lib.log was left open": "LOG = open(os.environ['PJRT_BRIDGE_SYSROOT'] + '/lib.log', 'a')",
    "pipe:": "PIPE = os.pipe()",
    "a process was left": "import subprocess; CHILD = subprocess.Popen(['sleep', '60'])",
    "a signal handler": "import signal; signal.signal(signal.SIGTERM, print)",
    "a standard stream": "import io, sys; sys.stdin = io.StringIO()",
    "directory was changed": "os.chdir('/usr')",
    "KeyError('RANK')": "os.environ['RANK']",
    "LOCAL_RANK was read": "os.environ.get('LOCAL_RANK')",
    "WORLD_SIZE was read": "import ctypes; ctypes.PyDLL(None)['secure_getenv'](b'WORLD_SIZE')",
    "RANK was read": "import pjrt_bridge; pjrt_bridge.global_ordinal()",
    "died: last words": "'RANK' in os.environ or (os.write(2, b'last words'), os.abort())",
}


@pytest.mark.parametrize("reason", HAZARDS)
def test_an_unsafe_library_costs_only_its_own_import(host, site, caplog, reason):
    host.gpus(1)
    site.install("before", "import time; time.sleep(0.2)")  # Too slow to be done twice.
    site.install("lib", HAZARDS[reason])
    site.install("after")
    modules = ["before", "lib", "after"]
    for _ in range(2):
        preloaded = pb.spawn(lambda rank: [look(name)[0] for name in modules], preload=modules)
        assert preloaded == [[True, False, True]]
    assert [site.import_count(name) for name in modules] == [1, 3, 1]
    assert [reason in record.getMessage() for record in caplog.records] == [True]


def test_a_template_whose_spare_took_over_still_ends_with_its_caller(site):
    site.install("lib", HAZARDS["a thread"])
    (pid,) = pb.spawn(template_pid, preload="lib")
    template = psutil.Process(pid)
    pb.shutdown()
    assert not template.is_running() or template.status() == psutil.STATUS_ZOMBIE


def test_an_unsafe_library_that_nobody_named_is_logged_quietly(site, caplog):
    site.install("lib", "import tempfile; KEPT = tempfile.mkdtemp(dir=os.environ['PLACE'])")
    (place := site.directory.with_name("place")).mkdir()

    def work(rank):
        import lib

        return lib.KEPT

    with caplog.at_level(logging.INFO, "pjrt_bridge"):
        made = [path for _ in range(2) for path in pb.spawn(work, env={"PLACE": place})]
    assert sorted(made) == sorted(map(str, place.iterdir()))
    levels = [record.levelname for record in caplog.records if "temporary file" in record.message]
    assert levels == ["INFO"]


def test_a_package_that_the_host_forbids_is_not_preloaded(host, site, monkeypatch, caplog):
    host.tpus("v4", 4)
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY")  # This torch_xla is empty, and nothing loads libtpu.
    site.install("torch_xla")
    site.install("lib", "import torch_xla")
    with pytest.warns(RuntimeWarning, match="torch_xla is not preloaded"):
        assert named(preload=["lib", "torch_xla"], accelerator="cpu")[0] is False
    assert "torch_xla was imported" in caplog.text
    assert site.import_count("torch_xla") == 1


def test_names_are_taken_as_typed_and_a_wrong_one_is_an_error(site):
    site.install("lib")
    assert (named(preload=" lib,\n")[0], named(preload=False)[0]) == (True, False)
    for name in ("absent", "absent.part", "lib.absent"):
        with pytest.raises(pb.InvalidArgumentError, match=f"Cannot preload {name}: there is no"):
            named(preload=name)


def test_a_hanging_preload_meets_the_timeout(site):
    site.install("lib", "import time; time.sleep(1000)")
    with pytest.raises(pb.DeadlineExceededError, match="while importing lib"):
        named(timeout=1)
    assert psutil.Process().children() == []


@pytest.mark.parametrize(
    ("source", "certain"),
    [
        ('"""Text."""\nimport os, a.x as x\nfrom b import c, d', ["a.x", "b", "b:c", "b:d"]),
        ("import a\nN = 3\ndef f(): g()\nlog = logging.getLogger()\nimport b", ["a", "b"]),
        ("try:\n import a\nexcept ImportError:\n a = None\nimport b", ["a", "b"]),
        ("if TYPE_CHECKING:\n import a\nif __name__ == '__main__':\n import b", ["b"]),
        ("os.environ['A'] = '1'\nimport a", ["a"]),
        ("os.environ['OMP_NUM_THREADS'] = '4'\nimport a", []),
        ("import a\nos.environ['A'] = '1'\nimport b", ["a"]),
        ("import a\na.mode = 1\nimport b", ["a"]),
        ("sys.path.insert(0, 'vendored')\nimport a", []),
        ("import settings\nimport a", []),
        ("from package import part\nimport absent, b", ["a", "b"]),
        ("import a\nsyntax error", []),
    ],
)
def test_a_scripts_opening_ends_at_what_could_change_a_library(site, tmp_path, source, certain):
    for name in "ab":
        site.install(name)
    write(tmp_path / "settings.py", "load_dotenv()")
    write(tmp_path / "package/__init__.py", "")
    write(tmp_path / "package/part.py", "from . import deeper")
    write(tmp_path / "package/deeper.py", "import a")
    opening = sources.Opening(imports.SearchPath([str(tmp_path), str(site.directory)]), {})
    opening.read_file(str(write(tmp_path / "job.py", source)), "", is_main=True)
    assert opening.certain == certain


def test_a_job_mentions_what_any_of_its_files_imports(tmp_path):
    write(tmp_path / "package/__init__.py", "from .part import (\n  x,  # a, b\n  y as z)")
    write(tmp_path / "package/part.py", "def f():\n    if x: import one as two, three.four")
    job = write(tmp_path / "job.py", "import package; from five import six\n# import seven")
    found = sources.mentioned(imports.SearchPath([str(tmp_path)]), [(str(job), "")], [])
    assert found == {"package", "one", "three", "five"}

"""The template holds the libraries on our list that a job imports first, or those that are named."""

import logging
import time

import psutil
import pytest

import pjrt_bridge as pb
from support.libraries import look, named
from support.running import wait_until, write

LAZY = """
    def __getattr__(name):
        if name != "Model":
            raise AttributeError(name)
        from peft.model import PID
        return PID
"""


def test_only_what_is_on_the_list_and_through_the_jobs_own_modules(site, outcome, tmp_path):
    site.install("peft/__init__", LAZY)
    for name in ("peft/model", "other", "sklearn"):
        site.install(name)
    write(tmp_path / "own/mine.py", "import os, other, sklearn\nPID = os.getpid()")
    code = """
        import mine
        from peft import Model
        def work(rank):
            print([look(name)[0] for name in ("peft", "peft.model", "sklearn", "other", "mine")])
        if __name__ == "__main__":
            work(0) if "RANK" in os.environ else __import__("pjrt_bridge").spawn(work)
    """
    assert outcome(code) == outcome(code, None) == ([[True, True, True, False, False]], "")


def test_a_package_of_the_users_own_is_never_taken_for_a_library(site, outcome, tmp_path):
    write(tmp_path / "own/datasets/__init__.py", "import os\nPID = os.getpid()")
    assert outcome("import datasets\nprint(look('datasets')[0])")[0] == [False]


def test_a_functions_first_lines_count_also_beside_a_live_launch(site):
    site.install("peft")

    def work(rank):
        import peft  # noqa: F401

        return look("peft")[0]

    with pb.start(lambda rank: time.sleep(1000)) as other:
        other.pids()
        assert [pb.spawn(work) for _ in range(2)] == [[True]] * 2
        other.stop()
    assert site.import_count("peft") == 1


def use_lazily(rank, name):
    import peft  # noqa: F401

    return look(name)[0]


@pytest.mark.parametrize(
    ("code", "is_learned"),
    [
        ("del PID; from peft import PID", True),
        ("", False),  # It keeps the pid.
        ("del PID; from peft import PID; os.getenv('MODE')", False),
        ("del PID; from peft import PID; import other", False),
        ("del PID; from peft import PID; import random; RNG = random.Random()", False),
        ("del PID; from peft import PID; import uuid; ID = uuid.uuid4()", False),
        ("del PID; from peft import PID; PIPE = os.pipe()", False),
    ],
)
@pytest.mark.slow
def test_a_held_librarys_lazy_module_is_learned_if_it_is_safe(site, code, is_learned):
    site.install("peft/__init__")
    site.install("peft/lazy", code)
    site.install("other")
    for _ in range(3):
        pb.spawn(use_lazily, ["peft.lazy"])
    # The first worker and two trials, and then either the template or each later worker.
    assert site.import_count("peft.lazy") == 3 + (1 if is_learned else 2)


def test_no_other_library_is_learned(site):
    site.install("peft")
    site.install("sklearn")
    assert [pb.spawn(use_lazily, ["sklearn"]) for _ in range(3)] == [[False]] * 3


def test_an_idle_template_learns_even_from_a_killed_worker(site):
    site.install("peft/__init__")
    site.install("peft/lazy", "del PID")

    def die(rank):
        import peft

        __import__("peft.lazy").os.kill(peft.os.getpid(), 9)

    with pytest.raises(pb.WorkerError):
        pb.spawn(die)
    wait_until(lambda: site.import_count("peft.lazy") == 4)


def test_a_library_that_imports_the_users_module_is_left_to_workers(site, outcome, tmp_path):
    site.install("peft", "import settings")
    write(tmp_path / "own/settings.py", "print(repr('ran'))")
    assert outcome("import peft\nprint(look('peft')[0])")[0] == ["ran", False]


HAZARDS = {
    "a thread": "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
    "/dev/nvidiactl was opened": "NODE = open(os.environ['PJRT_BRIDGE_SYSROOT'] + '/dev/nvidiactl')",
    "lib.log was left open": "LOG = open(os.environ['PJRT_BRIDGE_SYSROOT'] + '/lib.log', 'a')",
    "pipe:": "PIPE = os.pipe()",
    "shared memory": "import mmap; MEMORY = mmap.mmap(-1, 1)",
    "a lock in it": "import multiprocessing; LOCK = multiprocessing.get_context('fork').Lock()",
    "the generator lib.RNG": "import random; RNG = random.Random()",
    "a process was left": "import subprocess; CHILD = subprocess.Popen(['sleep', '60'])",
    "a signal handler": "import signal; signal.signal(signal.SIGTERM, print)",
    "a standard stream": "import io, sys; sys.stdin = io.StringIO()",
    "directory was changed": "os.chdir('/usr')",
    "reads LOCAL_RANK": "os.environ['LOCAL_RANK']",
    "reads WORLD_SIZE": "import ctypes; ctypes.PyDLL(None)['secure_getenv'](b'WORLD_SIZE')",
    "reads RANK": "import pjrt_bridge; pjrt_bridge.global_ordinal()",
    "died": "'RANK' in os.environ or os.abort()",
}


@pytest.mark.parametrize("reason", HAZARDS)
@pytest.mark.slow
def test_an_unsafe_library_that_is_named_costs_only_its_own_import(host, site, caplog, reason):
    host.gpus(1)
    modules = ["before", "lib", "after"]
    for name in modules:
        site.install(name, HAZARDS[reason] * (name == "lib"))
    for _ in range(2):
        preloaded = pb.spawn(lambda rank: [look(name)[0] for name in modules], preload=modules)
        assert preloaded == [[True, False, True]]
    assert [site.import_count(name) for name in modules] == [2, 3, 1]
    explanation, *others = caplog.messages
    assert reason in explanation
    # Each launch's worker imports the library too, and so leaves that process itself.
    leftovers = 2 * (reason == "a process was left")
    assert ["left running: sleep" in message for message in others] == [True] * leftovers


def test_an_unsafe_one_on_the_list_is_left_with_all_that_follow_it(site, caplog):
    site.install("sklearn")
    site.install("peft", HAZARDS["a thread"])
    site.install("pandas")

    def work(rank):
        import sklearn, peft, pandas  # noqa: E401, F401, I001

        return [look(name)[0] for name in ("sklearn", "peft", "pandas")]

    with caplog.at_level(logging.INFO, "pjrt_bridge"):
        assert pb.spawn(work) == [[True, False, False]]
    assert [record.levelname for record in caplog.records if "thread" in record.message] == ["INFO"]


def test_one_that_lacks_a_name_which_a_fork_needs_is_left_to_workers(site, outcome):
    site.install("jax/__init__", "import jax._src.pretty_printer")
    site.install("jax/_src/pretty_printer")
    printed, said = outcome("import jax\nprint(look('jax')[0])", ["-v"])
    assert (printed, "relies on jax._src.pretty_printer._can_use_color" in said) == ([False], True)


def test_a_package_that_the_host_forbids_is_not_preloaded(host, site, monkeypatch, caplog):
    host.tpus("v4", 4)
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY")  # This torch_xla is empty, and nothing loads libtpu.
    site.install("torch_xla")
    site.install("lib", "import torch_xla")
    with pytest.warns(RuntimeWarning, match="torch_xla is not preloaded"):
        assert named(preload=["lib", "torch_xla"], accelerator="cpu")[0] is False
    assert "it imports torch_xla" in caplog.text
    assert site.import_count("torch_xla") == 1


def test_names_are_taken_as_typed_and_a_wrong_one_is_an_error(site):
    site.install("lib")
    assert (named(preload=" lib,\n")[0], named(preload=False)[0]) == (True, False)
    for name in ("absent", "absent.part", "lib.absent"):
        with pytest.raises(pb.InvalidArgumentError, match=f"Cannot preload {name}: there is no"):
            named(preload=name)


def test_a_hanging_preload_meets_the_timeout(site):
    site.install("lib", "import time; time.sleep(1000)")
    before = {*psutil.Process().children()}  # Such as multiprocessing's tracker.
    with pytest.raises(pb.DeadlineExceededError, match="while importing lib"):
        named(timeout=1)
    assert {*psutil.Process().children()} <= before


@pytest.mark.slow
def test_a_slow_one_is_not_taken_for_stuck(site):
    site.install("lib", "import time; time.sleep(3)")
    assert (named()[0], site.import_count("lib")) == (True, 1)

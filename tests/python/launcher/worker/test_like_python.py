"""The same program leaves the same files, output and status under plain Python and in a worker."""

import json
import os
import sys
import threading
import time
import zipfile

import pytest

import pjrt_bridge as pb
from support.running import COMMAND, PROGRAMS, needs, run, without_network, write

ENDINGS = PROGRAMS / "endings"
NAMES = [
    "globals_of_every_kind",
    "locals_of_a_function_that_raised",
    "things_left_with_a_library",
    "frozen_objects",
    "exit_handlers_and_buffered_logs",
    "native_code",
    "threads_and_children",
    "threads_and_children_then_raise",
    "an_idle_pool_then_raise",
    "a_daemon_thread_in_a_read",
    "forks_that_exit_raise_and_return",
    "a_last_flush_that_fails",
    "a_status_of_its_own",
    "an_empty_message_for_a_status",
    "a_helper_that_cleans_up",
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("endings") / "library.so"
    run("c++", "-shared", "-fPIC", ENDINGS / "library.cc", "-o", path)
    return str(path)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_a_worker_leaves_what_python_leaves(name, preload, library, tmp_path):
    def outcome(label, *command):
        (directory := tmp_path / label).mkdir()
        done = run(*command, cwd=directory, status=None, env={"ENDINGS_LIBRARY": library})
        files = {file.name: file.read_bytes() for file in directory.iterdir()}
        return done.returncode, done.stdout, files

    program = [ENDINGS / "programs.py", name]
    modules = "none" if preload is False else "preloaded,gzip,logging.handlers,multiprocessing.pool"
    expected = outcome("python", sys.executable, *program)
    assert expected[2], "the program shows nothing"
    assert outcome("run", COMMAND, "run", "--preload", modules, *program) == expected
    assert outcome("spawn", sys.executable, *program, "spawn", modules) == expected


@pytest.mark.slow
@needs("transformers")
@needs("lightning")
@needs("jax")
def test_so_does_a_fork_of_a_template_that_holds_the_large_libraries(library, tmp_path):
    def files_in(directory):
        return {file.name: file.read_bytes() for file in directory.iterdir()}

    env = {"ENDINGS_LIBRARY": library, "JAX_PLATFORMS": "cpu"}
    modules = "preloaded,transformers.trainer,lightning,jax"
    each = [sys.executable, ENDINGS / "run_each.py", COMMAND, modules, *NAMES]
    outcomes = json.loads(run(*without_network(), *each, cwd=tmp_path, env=env, timeout=800).stdout)
    for name in NAMES:
        (plain := tmp_path / f"plain {name}").mkdir()
        done = run(sys.executable, ENDINGS / "programs.py", name, cwd=plain, status=None, env=env)
        assert (name, outcomes[name]) == (name, [done.returncode, done.stdout])
        assert files_in(tmp_path / name) == files_in(plain)


@pytest.mark.slow
def test_a_failed_worker_closes_its_files_though_a_thread_never_ends(spawn, tmp_path):
    def work(rank):
        unclosed = zipfile.ZipFile(tmp_path / "out.zip", "w")
        threading.Thread(target=time.sleep, args=[1000]).start()
        raise ValueError(unclosed.filename)

    with pytest.raises(pb.WorkerError):
        spawn(work, grace_period=3)
    assert zipfile.is_zipfile(tmp_path / "out.zip")


def test_a_scripts_own_excepthook_runs(tmp_path):
    script = write(
        tmp_path / "job.py", "import sys\nsys.excepthook = lambda *e: print(e[1])\n1 / 0"
    )
    assert run(COMMAND, "run", script, status=1).stdout == "division by zero\n"


def test_a_function_may_start_a_session(spawn):
    assert spawn(lambda rank: os.setsid() or os.getsid(0) == os.getpid()) == [True]

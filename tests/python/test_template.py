"""The template process: reused when it can be, and never at the cost of correctness."""

import os
import sys

import psutil
import pytest

import pjrt_bridge as pb
from pjrt_bridge._launcher.caller import preloading
from support.running import background, is_running, wait_until, write
from support.workers import announced


def template(**options):
    return pb.spawn(lambda rank: psutil.Process().parent().ppid(), timeout=120, **options)[0]


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Writes the module `heavy`, which notes the process that imported it."""
    monkeypatch.syspath_prepend(tmp_path)
    return lambda code="": write(tmp_path / "heavy.py", f"import os\nPID = os.getpid()\n{code}\n")


def heavy(attribute, **options):
    def read(rank):
        module = __import__("heavy")
        return os.getpid() != module.PID, getattr(module, attribute, None)

    return pb.spawn(read, **{"preload": ["heavy"], "timeout": 120, **options})[0]


def test_it_serves_until_something_changes(setenv, tmp_path, monkeypatch):
    first = template()
    monkeypatch.chdir(tmp_path)
    assert template(nprocs=3) == first
    assert pb.spawn(lambda rank: os.getcwd()) == [str(tmp_path)]
    setenv(NEW="value")
    assert pb.spawn(lambda rank: os.environ["NEW"]) == ["value"]
    assert not psutil.pid_exists(first)
    old_mask = os.umask(0o077)
    try:
        assert pb.spawn(lambda rank: os.umask(0)) == [0o077]
    finally:
        os.umask(old_mask)


def test_preloads_see_the_shared_variables_and_no_rank(library):
    library(
        "SEEN = [os.environ.get(name) for name in ('JAX_PLATFORMS', 'OMP_NUM_THREADS', 'RANK')]"
    )
    assert heavy("SEEN", preload=" heavy,\n") == (True, ["cpu", "1", None])
    assert heavy("PID", preload=False)[0] is False


def test_a_preloads_temporary_directory_lasts_as_long_as_the_template(library):
    library("import tempfile; KEPT = tempfile.TemporaryDirectory(); PATH = KEPT.name")
    _, path = heavy("PATH")
    assert os.path.exists(path)
    pb.shutdown()
    assert not os.path.exists(path)


def test_a_preloads_exit_handlers_run_once_and_its_objects_in_no_worker(library, tmp_path):
    note = f"lambda *_: print('ran', file=open({str(tmp_path / 'notes')!r}, 'a'), flush=True)"
    library(f"import atexit; atexit.register({note}); KEPT = type('T', (), dict(__del__={note}))()")
    assert heavy("PID", nprocs=2)[0] is True
    assert not (tmp_path / "notes").exists()
    pb.shutdown()
    assert (tmp_path / "notes").read_text() == "ran\n"


def test_a_launch_sees_edited_files_and_no_earlier_state(library):
    library("VALUE = 1")
    pb.spawn(lambda rank: setattr(sys.modules["heavy"], "VALUE", "stale"), preload=["heavy"])
    assert heavy("VALUE") == (True, 1)
    library("VALUE = 222")
    assert heavy("VALUE") == (True, 222)
    assert heavy("VALUE", preload=None) == (False, 222)
    library("VALUE = 33333")
    assert heavy("VALUE", preload=None) == (False, 33333)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
            "a thread",
        ),
        (
            "NODE = open(os.environ['PJRT_BRIDGE_SYSROOT'] + '/dev/nvidiactl')",
            "/dev/nvidiactl was opened",
        ),
        ("LOG = open(__file__ + '.log', 'a')", "heavy.py.log was left open"),
        ("os.environ['RANK']", "KeyError('RANK')"),
        ("'RANK' in os.environ or os.abort()", "died"),
        ("import sys; sys.modules['lightning'] = sys", "lightning was imported"),
    ],
)
def test_an_unsafe_preload_gives_fresh_interpreters_and_one_logged_reason(
    host, library, caplog, code, reason
):
    host.gpus(1)
    library(code)
    assert [heavy("PID")[0] for _ in range(2)] == [False, False]
    assert [reason in record.getMessage() for record in caplog.records] == [True]


def test_libraries_that_must_not_be_preloaded_are_not(host, monkeypatch):
    host.tpus("v4", 4)
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY")  # Nothing here imports torch_xla or loads libtpu.
    with pytest.warns(RuntimeWarning, match="not preloaded") as caught:
        imported = pb.spawn(
            lambda rank: [*sys.modules],
            accelerator="cpu",
            preload=["lightning.fabric", "torch_xla"],
        )
    assert (len(caught), {"lightning", "torch_xla"} & {*imported[0]}) == (2, set())


def test_a_hanging_preload_meets_the_timeout(library):
    library("import time; time.sleep(1000)")
    with pytest.raises(pb.DeadlineExceededError, match="while importing heavy"):
        heavy("PID", timeout=1)
    assert psutil.Process().children() == []


def test_a_killed_template_is_replaced():
    first = template()
    psutil.Process(first).kill()
    assert template() != first


def test_an_idle_template_ends_on_shutdown_and_by_itself():
    first = template()
    pb.shutdown()
    assert not psutil.pid_exists(first)
    env = {"PJRT_BRIDGE_TEMPLATE_IDLE_SECONDS": "0.2"}
    second = template(env=env)
    wait_until(lambda: not is_running(second))
    assert template(env=env) != second


@pytest.mark.parametrize("import_seconds", [0, 1000])
def test_the_template_ends_with_a_killed_caller(library, tmp_path, import_seconds):
    library(
        f"from support.workers import *; import pathlib\nannounce(pathlib.Path('pid')); time.sleep({import_seconds})"
    )
    code = "import time, pjrt_bridge as pb; pb.spawn(abs, preload='heavy'); print(flush=True); time.sleep(1000)"
    with background(sys.executable, "-c", code, cwd=tmp_path) as caller:
        (pid,) = announced(tmp_path / "pid")
        if import_seconds == 0:
            caller.stdout.readline()
        assert is_running(pid)
        caller.kill()
        wait_until(lambda: not is_running(pid))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('"""Text."""\nimport os, torch.nn as nn\nfrom numpy import array', ("numpy", "torch")),
        ("import numpy, os\nos.environ['A'] = '1'\nimport torch", ("numpy",)),
        ("import own_settings\nimport torch", ()),
        ("import torch\nsyntax error", ()),
    ],
)
def test_run_preloads_what_a_script_imports_before_its_own_code(tmp_path, source, expected):
    write(tmp_path / "own_settings.py", "")
    assert (
        preloading.known_at_top_of([write(tmp_path / "job.py", source)], str(tmp_path)) == expected
    )

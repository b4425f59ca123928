"""Nothing stops the supervisor, and odd hosts work."""

import contextlib
import multiprocessing.connection
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

import pjrt_bridge as pb
from pjrt_bridge._launcher.system import directory
from support.running import (
    COMMAND,
    DEADLINE,
    GROWING_LIMITS,
    PROGRAMS,
    background,
    is_running,
    run,
    wait_until,
    without_network,
    write,
)
from support.workers import announced, await_file

TALKER = ["--exec", "sh", "-c", "echo $$ > draft; mv draft pid; exec yes"]


@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT])
@pytest.mark.slow
def test_a_paused_reader_delays_no_sigterm(tmp_path, stderr):
    with background(
        COMMAND, "run", "--log-dir", ".", *TALKER, cwd=tmp_path, stderr=stderr
    ) as caller:
        (worker,) = announced(tmp_path / "pid")
        wait_until(lambda: (tmp_path / "rank-0.log").stat().st_size > 1 << 20)
        caller.terminate()
        assert (caller.wait(DEADLINE), is_running(worker)) == (-signal.SIGTERM, False)


@pytest.mark.slow
def test_a_paused_reader_delays_no_timeout_and_the_loss_is_told(tmp_path):
    for limit in GROWING_LIMITS:
        flags = "--tag-output", "--log-dir", limit, "--timeout", limit
        with background(COMMAND, "run", *flags, *TALKER, cwd=tmp_path) as caller:
            assert caller.wait(DEADLINE) == 124
            said = caller.stderr.read()
        if (tmp_path / f"{limit}/rank-0.log").stat().st_size > 1 << 17:  # More than a pipe holds.
            break
    assert "has not taken the last" in said


def test_a_slow_reader_loses_nothing_though_the_caller_is_stopped_meanwhile():
    command = [COMMAND, "run", "--tag-output", "--exec", "seq", 200_000]
    with background(*command, env={"PYTHONUNBUFFERED": "1"}) as caller:
        lines = [caller.stdout.readline()]
        for number in (signal.SIGSTOP, signal.SIGCONT):
            time.sleep(0.3)
            caller.send_signal(number)
        lines += caller.stdout.readlines()
    assert lines == [f"[rank 0] {n + 1}\n" for n in range(200_000)]


def test_a_reader_that_leaves_ends_the_job_as_it_would_any_program(tmp_path):
    with background(COMMAND, "run", "--tag-output", *TALKER, cwd=tmp_path) as caller:
        assert caller.stdout.readline() == "[rank 0] y\n"
        caller.stdout.close()
        assert caller.wait(DEADLINE) == 128 + signal.SIGPIPE


def test_a_full_log_disk_costs_one_warning(spawn, tmp_path, caplog, capfd):
    for rank in range(2):
        (tmp_path / f"rank-{rank}.log").symlink_to("/dev/full")
    assert spawn(print, nprocs=2, log_dir=tmp_path) == [None, None]
    assert sorted(capfd.readouterr().out.split()) == ["0", "1"]
    assert ["No space left" in message for message in wait_until(lambda: caplog.messages)] == [True]
    with pytest.raises(pb.WorkerError, match="ZeroDivisionError"):
        spawn(lambda rank: 1 / 0, log_dir=tmp_path)


@pytest.mark.slow
def test_a_huge_message_is_cut_in_the_error_and_whole_in_its_cause(spawn):
    with pytest.raises(pb.WorkerError) as caught:
        spawn(lambda rank: {}["gloo" * 12_500_000])
    assert len(str(caught.value)) < 200_000 < len(caught.value.traceback)
    assert len(caught.value.__cause__.args[0]) == 50_000_000


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, -15), (signal.SIGINT, 130)])
def test_a_signal_does_not_wait_for_a_preload(tmp_path, number, status):
    write(
        tmp_path / "slow.py",
        "import os\nos.system('echo $PPID $$ > draft; mv draft pids; exec sleep 1000')",
    )
    write(tmp_path / "job.py", "")
    with background(COMMAND, "run", "--preload", "slow", "job.py", cwd=tmp_path) as caller:
        pids = announced(tmp_path / "pids")
        caller.send_signal(number)
        assert caller.wait(DEADLINE) == status
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.slow
def test_ctrl_c_at_any_moment_of_start_up_leaves_no_worker(tmp_path, monkeypatch):
    def work(rank, dropped):
        (tmp_path / f"{os.getpid()}.pid").touch()
        await_file(dropped)

    # Python drops one that comes while it runs a finalizer. Only then may the workers finish.
    monkeypatch.setattr(sys, "unraisablehook", lambda raised: dropped.touch())
    for seed in range(20):
        pb.spawn(abs)
        dropped, delay = tmp_path / str(seed), random.Random(seed).uniform(0, 0.03)
        with contextlib.suppress(KeyboardInterrupt):
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
            pb.spawn(work, [dropped], nprocs=3)
            assert dropped.exists()
        assert not any(is_running(int(file.stem)) for file in tmp_path.glob("*.pid"))


@pytest.mark.slow
def test_few_descriptors_give_an_error_of_ours_and_leave_nothing():
    with tempfile.TemporaryDirectory() as temp:
        done = run(sys.executable, PROGRAMS / "launches/few_descriptors.py", env={"TMPDIR": temp})
    assert done.stdout == "['refused', 'returned']\n"


def listen(rank):
    multiprocessing.connection.Listener().close()  # As a DataLoader's processes do.
    return os.environ[directory.VARIABLE]


@pytest.mark.parametrize("kind", ["long", "removed", "emptied by the worker"])
def test_an_odd_temporary_directory(spawn, monkeypatch, kind):
    with tempfile.TemporaryDirectory() as root:
        temp = Path(root, "x" * (200 if kind == "long" else 1))
        if kind != "removed":
            temp.mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(temp))
        (used,) = spawn(lambda rank: shutil.rmtree(temp, ignore_errors=True) or listen(rank))
        assert used.startswith(str(temp)) == (kind == "emptied by the worker")
        assert not os.path.exists(used)


def test_no_temporary_directory_is_an_error_that_names_those_tried(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/nowhere")
    monkeypatch.setattr(directory, "_FALLBACKS", ("/dev/null",))
    with pytest.raises(pb.UnavailableError, match="/nowhere, /dev/null"):
        pb.spawn(abs)


def test_a_removed_working_directory(spawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    tmp_path.rmdir()
    if run(sys.executable, "-c", "import socket", status=None).returncode != 0:
        pytest.skip("this Python cannot import there without us either, as 3.13.0 cannot")
    assert spawn(abs) == [0]


def test_loopback_with_only_ipv6():
    if not Path("/proc/net/if_inet6").exists():
        pytest.skip("this kernel has no IPv6")
    done = run(*without_network(), sys.executable, PROGRAMS / "launches/ipv6_only.py")
    assert done.stdout == "['::1', '::1']\n"

"""A launch in the background, and restarts."""

import ctypes
import functools
import os
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import pjrt_bridge as pb
from support.hosts import srun
from support.running import (
    COMMAND,
    DEADLINE,
    PROGRAMS,
    answer,
    background,
    is_running,
    needs,
    run,
    wait_until,
)
from support.workers import announce, announced, await_file

FOREVER = 1000


@pytest.fixture
def start(preload):
    return functools.partial(pb.start, preload=preload, timeout=120)


def test_any_thread_can_follow_a_launch(start, tmp_path):
    launch = start(lambda rank: await_file(tmp_path / "go") or os.getpid(), nprocs=2)
    assert isinstance(launch, pb.Launch)
    assert launch.wait(0) is launch.wait(0.05) is False
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(launch.results) for _ in range(3)]
        pids = launch.pids()
        (tmp_path / "go").touch()
        assert [each.result(DEADLINE) for each in waiting] == [pids] * 3
    assert (launch.wait(0), launch.stop(), launch.results()) == (True, None, pids)
    assert launch.stacks() == "No worker is running."


def test_it_is_supervised_though_nobody_waits(start):
    launch = start(lambda rank: time.sleep(FOREVER) if rank else 1 / 0, nprocs=2)
    wait_until(lambda: not any(map(is_running, launch.pids())))
    with pytest.raises(pb.WorkerError, match="ZeroDivisionError"):
        launch.results()


def test_stop_kills_after_the_grace_period_and_is_not_retried(start, tmp_path):
    def stubborn(rank):
        signal.signal(signal.SIGTERM, lambda *_: announce(tmp_path / "asked"))
        announce(tmp_path / "ready")
        time.sleep(FOREVER)

    launch = start(stubborn, grace_period=1, max_restarts=3)
    (pid,) = announced(tmp_path / "ready")
    launch.stop()
    assert (is_running(pid), announced(tmp_path / "asked")) == (False, [pid])
    with pytest.raises(pb.Error) as caught:
        launch.results()
    assert caught.value.code == pb.StatusCode.CANCELLED


def test_a_block_waits_or_stops(start):
    with start(abs, nprocs=2) as launch:
        pass
    assert (launch.wait(0), launch.results()) == (True, [0, 1])
    with pytest.raises(pb.WorkerError), start(len):
        pass
    with pytest.raises(KeyError), start(lambda rank: time.sleep(FOREVER)) as launch:
        raise KeyError(launch.pids())
    assert not is_running(*launch.pids())


@pytest.mark.parametrize(
    ("how", "finished", "words"),
    [("ends", True, ""), ("fails", True, "ABORTED: Rank 0"), ("raises", False, "AssertionError")],
)
@pytest.mark.slow
def test_the_callers_exit_waits_or_stops(tmp_path, how, finished, words):
    done = run(sys.executable, PROGRAMS / "launches/background.py", how, tmp_path, status=None)
    assert (tmp_path / "finished").exists() == finished
    assert words in done.stderr if words else not done.stderr
    assert not is_running(int(done.stdout))
    assert done.returncode == (how != "ends")


def test_stacks_set_the_odd_rank_apart_and_the_job_goes_on(start, tmp_path):
    def work(rank):
        announce(tmp_path / str(rank))
        if rank == 1:
            ctypes.PyDLL(None).open(bytes(tmp_path / "fifo"), os.O_RDONLY)  # With the GIL held.
        else:
            open(tmp_path / "fifo").close()

    os.mkfifo(tmp_path / "fifo")
    with start(work, nprocs=3) as launch:
        announced(*[tmp_path / str(rank) for rank in range(3)])
        sections = r"(?s)Rank 1:\n.* in work\n\nRanks 0, 2:\n.* in work"
        assert "_launcher" not in wait_until(lambda: re.fullmatch(sections, launch.stacks()))[0]
        with open(tmp_path / "fifo", "w"):
            assert launch.results() == [None] * 3


def test_in_a_join_the_function_runs_on_a_thread():
    code = """
        import threading
        launch = pb.start(lambda rank: (rank, threading.current_thread() is threading.main_thread()))
        print((launch.results(), launch.pids() == [os.getpid()]))
    """
    assert answer(code, env=srun(1, [2])) == ([(1, False)], True)


def test_each_attempt_is_fresh_and_its_cause_is_logged(spawn, tmp_path, caplog):
    def work(rank):
        attempt = pb.restart_count()
        (tmp_path / os.path.basename(os.environ["PJRT_BRIDGE_LAUNCH_DIR"])).touch()
        if attempt < 2:
            return time.sleep(FOREVER) if rank != attempt else [sys.exit, os._exit][attempt](3)
        return attempt

    assert spawn(work, nprocs=2, max_restarts=" 2\n") == [2, 2]
    assert len([*tmp_path.iterdir()]) == 3
    wait_until(lambda: len(caplog.messages) == 2)
    assert "rank 0 raised SystemExit: 3" in caplog.messages[0]
    assert "rank 1 exited with status 3" in caplog.messages[1]
    with pytest.raises(pb.WorkerError, match="Rank 1"):
        spawn(work, nprocs=2, max_restarts=1)
    assert pb.restart_count() == 0


@pytest.mark.slow
def test_a_timeout_is_not_retried(spawn, tmp_path):
    def work(rank):
        (tmp_path / str(pb.restart_count())).touch()
        threading.Event().wait()

    with pytest.raises(pb.DeadlineExceededError):
        spawn(work, timeout=1.5, max_restarts=5)
    assert not (tmp_path / "1").exists()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, -15), (signal.SIGINT, 130)])
def test_a_signal_is_not_retried(tmp_path, number, status):
    program = ["sh", "-c", "echo $TORCHELASTIC_RESTART_COUNT; exec sleep 1000"]
    with background(COMMAND, "run", "--max-restarts", 5, "--exec", *program) as caller:
        assert caller.stdout.readline() == "0\n"
        caller.send_signal(number)
        assert (caller.communicate(timeout=DEADLINE), caller.returncode) == (("", ""), status)


def test_restarts_across_hosts_are_torchruns(free_port):
    code = """
        try:
            pb.spawn(abs, max_restarts=1)
        except pb.InvalidArgumentError as error:
            print(repr(error.hint))
    """
    assert "torchrun" in answer(code, env=srun(0, [1, 1], "127.0.0.1", MASTER_PORT=free_port))


@needs("torch")
@pytest.mark.slow
def test_a_job_that_is_killed_20_times_ends_as_an_unbroken_one(tmp_path):
    done = run(sys.executable, PROGRAMS / "launches/killed_and_resumed.py", tmp_path, timeout=300)
    assert (done.stdout, done.stderr.count("was killed by SIGKILL")) == ("20 True True\n", 20)

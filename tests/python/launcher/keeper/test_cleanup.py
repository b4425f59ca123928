"""Nothing outlives a launch, judged from outside the caller."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from support.running import DEADLINE, PROGRAMS, background, is_running, run, wait_until
from support.workers import announced


@pytest.fixture
def family(program, tmp_path):
    """A caller whose workers have children and daemons; yields it and their pids."""
    with (
        tempfile.TemporaryDirectory() as temp,  # tmp_path may be too long for a launch to use.
        background(*program("family.py"), env={"TMPDIR": temp}, start_new_session=True) as caller,
    ):
        (tmp_path / "temp").symlink_to(temp)
        wait_until(lambda: os.listdir(temp))
        yield caller, announced(tmp_path / "0", tmp_path / "1")


@pytest.mark.parametrize(
    ("ending", "printed"),
    [
        ("success", "returned"),
        ("failure", "WorkerError None [0, 1]"),
        ("ctrl-c", "KeyboardInterrupt None [0, 1]"),
        ("keeper killed", "UnavailableError None [0, 1]"),
        ("template killed", "returned"),
    ],
)
@pytest.mark.slow
def test_nothing_is_left_when_spawn_ends(family, tmp_path, ending, printed):
    caller, pids = family
    if ending == "ctrl-c":
        os.killpg(caller.pid, signal.SIGINT)
    elif ending == "keeper killed":
        os.kill(pids[0], signal.SIGKILL)
    else:
        if ending == "template killed":
            psutil.Process(pids[0]).parent().kill()
        (tmp_path / ("fail" if ending == "failure" else "pass")).touch()
        (tmp_path / "go").touch()
    assert caller.stdout.readline() == printed + "\n"  # The caller's own waits have deadlines.
    keeper_may_linger = ending == "template killed"  # For an instant, with nobody to wait for it.
    assert [
        pid for pid in pids if is_running(pid) and not (keeper_may_linger and pid == pids[0])
    ] == []
    assert list((tmp_path / "temp").iterdir()) == []
    (tmp_path / "leave").touch()
    output, errors = caller.communicate(timeout=DEADLINE)
    assert (output, caller.returncode) == ("", 0)
    assert ["left running" in line for line in errors.splitlines()] == [True] * (
        printed == "returned"
    )


def test_a_shell_that_is_left_running_is_named_and_runs_no_further_command(spawn, tmp_path, caplog):
    def work(rank):
        for _ in range(8):
            subprocess.Popen(["sh", "-c", 'sleep 100; : > "$0"', tmp_path / "next"])

    spawn(work)
    assert not (tmp_path / "next").exists()
    assert re.search("left running: .*sleep", caplog.text)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGHUP])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.slow
def test_nothing_is_left_when_the_caller_is_killed(family, tmp_path, number, send):
    caller, pids = family
    everyone = pids + [
        process.pid for process in psutil.Process(caller.pid).children(recursive=True)
    ]
    send(caller.pid, number)
    assert caller.wait(DEADLINE) == -number
    wait_until(lambda: not any(map(is_running, everyone)))
    assert list((tmp_path / "temp").iterdir()) == []


def test_ctrl_z_stops_the_workers_too(family):
    caller, pids = family
    worker = psutil.Process(pids[1])
    caller.send_signal(signal.SIGTSTP)
    for process in (worker, psutil.Process(caller.pid)):
        wait_until(lambda process=process: process.status() == psutil.STATUS_STOPPED)
    caller.send_signal(signal.SIGCONT)
    wait_until(lambda: worker.status() != psutil.STATUS_STOPPED)
    assert is_running(worker.pid)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2])
@pytest.mark.parametrize("caller_kind", ["main thread", "other thread", "whole job", "caller last"])
def test_a_checkpoint_may_outlast_the_grace_period_and_its_peers(
    script, tmp_path, number, caller_kind
):
    command = script(f"""
        import threading
        def work(rank):
            if rank == 0:
                signal.pthread_sigmask(signal.SIG_BLOCK, [{number}])
            announce(HERE / str(rank))
            if rank != 0:
                time.sleep(1000)
            assert signal.sigtimedwait([{number}], 120)
            time.sleep(1)
            (HERE / "checkpoint").touch()
        if __name__ == "__main__":
            launch = functools.partial(spawn, work, nprocs=2, grace_period=0.05)
            threading.Thread(target=launch).start() if {caller_kind == "other thread"} else launch()
    """)
    # We wait only so long for a scheduler to reach every process, and a busy machine may be slower.
    for _ in range(10):
        for name in ("0", "1", "checkpoint"):
            (tmp_path / name).unlink(missing_ok=True)
        with background(*command) as caller:
            announced(tmp_path / "0", tmp_path / "1")
            job = [caller]
            if caller_kind in ("whole job", "caller last"):
                job += psutil.Process(caller.pid).children(recursive=True)
            began = time.monotonic()
            for process in reversed(job) if caller_kind == "caller last" else job:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
                time.sleep(0.01)  # As a scheduler signals one process after another.
            await_delivery(caller.pid, number)
            was_prompt = time.monotonic() - began < 0.2
            _, errors = caller.communicate(timeout=DEADLINE)
        if was_prompt:
            break
    assert (tmp_path / "checkpoint").exists(), errors
    if number == signal.SIGTERM:
        assert caller.returncode == -number
    else:
        assert f"was killed by {number.name}" in errors


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("sent_to", ["the whole job", "the caller, long after the keeper"])
def test_a_worker_gets_a_signal_once(script, tmp_path, number, sent_to):
    command = script(f"""
        def work(rank):
            signal.pthread_sigmask(signal.SIG_BLOCK, [{number}, signal.SIGUSR2])
            announce(HERE / "ready", os.getppid(), os.getpid())
            assert signal.sigtimedwait([{number}], 60)
            announce(HERE / "heard")
            assert signal.sigtimedwait([signal.SIGUSR2], 60)
            (HERE / "pending").write_text(str(signal.sigpending()))
        if __name__ == "__main__":
            spawn(work)
    """)
    with background(*command) as caller:
        keeper, worker = announced(tmp_path / "ready")
        wait_until(lambda: shows(keeper, "SigCgt", number))
        if sent_to == "the whole job":
            os.kill(worker, number)
            announced(tmp_path / "heard")
            os.kill(keeper, signal.SIGSTOP)  # So that it learns of both copies at one moment.
            wait_until(lambda: psutil.Process(keeper).status() == psutil.STATUS_STOPPED)
        os.kill(keeper, number)
        if sent_to != "the whole job":
            await_delivery(keeper, number)
            wait_until(lambda: psutil.Process(keeper).status() == psutil.STATUS_SLEEPING)
            time.sleep(1.1)
        caller.send_signal(number)
        await_delivery(caller.pid, number)
        wait_until(lambda: psutil.Process(caller.pid).status() == psutil.STATUS_SLEEPING)
        os.kill(keeper, signal.SIGCONT)
        announced(tmp_path / "heard")
        caller.send_signal(signal.SIGUSR2)
        _, errors = caller.communicate(timeout=DEADLINE)
    assert (tmp_path / "pending").read_text() == "set()", errors


def shows(pid, field, number):
    mask = re.search(rf"{field}:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(mask, 16) >> (number - 1) & 1


def await_delivery(pid, number):
    wait_until(lambda: not (is_running(pid) and shows(pid, "ShdPnd", number)))


def test_after_sigterm_a_saving_thread_finishes_and_a_failed_save_is_shown(script, tmp_path):
    command = script("""
        import threading
        def work(rank):
            def save(*_):
                if rank == 1:
                    raise OSError("the disk is full")
                threading.Timer(0.3, (HERE / "checkpoint").touch).start()
                sys.exit(0)
            signal.signal(signal.SIGTERM, save)
            announce(HERE / str(rank))
            await_file(HERE / "never")
        if __name__ == "__main__":
            spawn(work, nprocs=2)
    """)
    with background(*command) as caller:
        announced(tmp_path / "0", tmp_path / "1")
        caller.terminate()
        _, errors = caller.communicate(timeout=DEADLINE)
    assert errors.startswith("pjrt-bridge: ABORTED: Rank 1"), errors
    assert (caller.returncode, (tmp_path / "checkpoint").exists()) == (-signal.SIGTERM, True)


def test_the_callers_own_handlers_still_run(script):
    command = script("""
        def work(rank, caller):
            numbers = [signal.SIGUSR1, signal.SIGTERM]
            signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
            return [os.kill(caller, n) or signal.sigtimedwait([n], 60).si_signo for n in numbers]
        if __name__ == "__main__":
            heard = []
            for number in (signal.SIGUSR1, signal.SIGTERM):
                signal.signal(number, lambda number, frame: heard.append(number))
            print(spawn(work, [os.getpid()]), heard, spawn(abs))
    """)
    assert run(*command).stdout == "[[10, 15]] [10, 15] [0]\n"


@pytest.mark.slow
def test_500_launches_leak_nothing(preload):
    count = 500 if preload is None else 50  # A fresh interpreter takes ten times as long.
    done = run(sys.executable, PROGRAMS / "launches/many.py", count, preload, timeout=800)
    endings = {
        "returned [0]": count - count // 5 * 2,
        "status 3": count // 5,
        "TypeError": count // 5,
    }
    assert done.stdout == f"{endings} True\n"

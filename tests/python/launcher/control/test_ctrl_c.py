"""Ctrl-C is KeyboardInterrupt in each worker."""

import os
import signal
import sys
import time

import pexpect
import psutil
import pytest

from support.running import COMMAND, DEADLINE, PROGRAMS, background, needs, run, wait_until
from support.workers import announced, await_file

pytestmark = pytest.mark.slow

JOB = str(PROGRAMS / "like_torch/interrupted.py")
OUR_MP = "pjrt_bridge.integrations.torch_multiprocessing"
WITH_TORCH = [
    ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", JOB],
    [JOB, "spawn", "torch.multiprocessing", "caught"],
    [JOB, "spawn", OUR_MP, "caught"],
    [JOB, "spawn", OUR_MP],
]


def check_tidied(directory):
    assert len([*directory.glob("*.checkpoint"), *directory.glob("*.exit")]) == 4
    assert [file.read_text() for file in directory.glob("*.metrics")] == ["buffered"] * 2


@pytest.mark.parametrize(
    "arguments",
    [
        [COMMAND, "run", "-n", "2", JOB],
        [COMMAND, "run", "-n", "2", "--preload", "none", JOB],
        [COMMAND, "run", "-n", "2", "--exec", "sh", "-c", '"$0" "$1"; exit', sys.executable, JOB],
        [JOB, "spawn", "pjrt_bridge"],
        *(pytest.param(each, marks=needs("torch")) for each in WITH_TORCH),
    ],
)
def test_from_a_terminal(tmp_path, arguments):
    with pexpect.spawn(sys.executable, arguments, cwd=tmp_path, timeout=120) as terminal:
        await_file(tmp_path / "0.ready", tmp_path / "1.ready")
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
    check_tidied(tmp_path)


def test_from_a_notebook(tmp_path):
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(cwd=str(tmp_path), startup_timeout=120)
    try:
        request = client.execute(
            f"import pjrt_bridge as pb, runpy; pb.spawn(runpy.run_path({JOB!r})['work'], nprocs=2)"
        )
        await_file(tmp_path / "0.ready", tmp_path / "1.ready")
        manager.interrupt_kernel()
        while (reply := client.get_shell_msg(timeout=120))["parent_header"]["msg_id"] != request:
            pass
        assert reply["content"]["ename"] == "KeyboardInterrupt"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    check_tidied(tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [[COMMAND, "run", "-n", 2, JOB], pytest.param([JOB, "spawn", OUR_MP], marks=needs("torch"))],
)
@pytest.mark.parametrize("delay", [0, 0.5])
def test_one_that_is_sent_to_every_process_is_raised_once(tmp_path, arguments, delay):
    with background(sys.executable, *arguments, cwd=tmp_path) as caller:
        await_file(tmp_path / "0.ready", tmp_path / "1.ready")
        for process in psutil.Process(caller.pid).children(recursive=True):
            process.send_signal(signal.SIGINT)
        time.sleep(delay)
        caller.send_signal(signal.SIGINT)
        assert "pjrt-bridge: " not in caller.communicate(timeout=DEADLINE)[1]
    check_tidied(tmp_path)


def test_a_handler_that_calls_the_one_before_it_does_not_recurse(script):
    command = script("""
        import faulthandler
        if __name__ == "__main__":
            with pb.start(lambda rank: await_file(HERE / "go")) as launch:
                launch.pids()
                faulthandler.register(signal.SIGINT, chain=True)
                (HERE / "go").touch()
            spawn(lambda rank, caller: os.kill(caller, signal.SIGINT) or time.sleep(1000), [os.getpid()])
    """)
    assert run(*command, status=-signal.SIGINT).stderr.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize("twice", [False, True])
def test_those_that_remain_are_stopped_and_a_second_does_not_wait(script, tmp_path, twice):
    command = script(f"""
        def work(rank):
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda number, frame: announce(HERE / str(number)))
            announce(HERE / "ready")
            time.sleep(1000)
        if __name__ == "__main__":
            spawn(work, grace_period={1000 if twice else 1})
    """)
    with background(*command) as caller:
        (worker,) = announced(tmp_path / "ready")
        caller.send_signal(signal.SIGINT)
        await_file(tmp_path / "2")
        if twice:
            caller.send_signal(signal.SIGINT)
        _, errors = caller.communicate(timeout=DEADLINE)
    assert (tmp_path / "15").exists() == ("gets SIGTERM" in errors) == (not twice)
    wait_until(lambda: not os.path.exists(f"/proc/{worker}"))


def test_a_failed_save_is_shown(script, tmp_path):
    command = script("""
        def work(rank):
            try:
                announce(HERE / str(rank))
                await_file(HERE / "never")
            finally:
                assert rank == 0, "the disk is full"
        if __name__ == "__main__":
            spawn(work, nprocs=2)
    """)
    with background(*command) as caller:
        announced(tmp_path / "0", tmp_path / "1")
        caller.send_signal(signal.SIGINT)
        _, errors = caller.communicate(timeout=DEADLINE)
    assert errors.startswith("pjrt-bridge: ABORTED: Rank 1") and "the disk is full" in errors
    assert errors.endswith("KeyboardInterrupt\n")

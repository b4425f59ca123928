"""Launches on one host keep off each other's devices, or say that they do not."""

import concurrent.futures
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import warnings

import pytest

import pjrt_bridge as pb
from pjrt_bridge._launcher.control import ports
from support.running import COMMAND, DEADLINE, IN_A_JOIN, background, python, run, write
from support.workers import announced

HOLD = "import os, time\nprint(os.environ['CUDA_VISIBLE_DEVICES'], flush=True)\ntime.sleep(1000)"


def mask(*_):
    return os.environ.get("CUDA_VISIBLE_DEVICES")


@pytest.fixture
def holding(host, tmp_path):
    """Starts a command that holds some of 4 GPUs."""
    host.gpus(4)
    with contextlib.ExitStack() as stack:

        def start(*flags, **env):
            script = write(tmp_path / "hold.py", HOLD)
            command = stack.enter_context(background(COMMAND, "run", *flags, script, env=env))
            assert command.stdout.readline()
            return command

        yield start


@pytest.mark.slow
def test_free_takes_what_no_other_launch_holds_whatever_its_mask(holding):
    holding("-n", 1, CUDA_VISIBLE_DEVICES="2")
    holding("--devices", "0,")
    assert pb.spawn(mask, devices=" Free\n", timeout=60) == ["1,3"] * 2
    assert pb.spawn(mask, nprocs=1, devices="free", env={"CUDA_VISIBLE_DEVICES": "2,3"}) == ["3"]
    with pb.Group(devices="free") as group:
        assert group.run(mask) == ["1,3"] * 2
    with pb.DevicePool(devices="free") as pool:
        assert {*pool.map(mask, range(6), timeout=60)} == {"1", "3"}
    with pytest.raises(pb.NotFoundError):
        pb.spawn(mask, nprocs=5, devices="free")


@pytest.mark.slow
def test_a_launch_waits_and_says_once_for_what(holding, caplog, monkeypatch):
    holder = holding("-n", 3)
    with pytest.raises(pb.DeadlineExceededError, match=f"2 free cuda devices.*pid {holder.pid}"):
        pb.spawn(mask, nprocs=2, devices="free", timeout=1)
    assert caplog.text.count("waiting for 2 free cuda devices") == 1
    with pb.DevicePool(devices="free", timeout=0.3) as pool:
        assert "waiting for 2 free" in str(pool.spawn(mask).exception(60))
    stopped = pb.start(mask, nprocs=2, devices="free")
    stopped.stop()
    monkeypatch.setenv("TRIAL", "first")
    launch = pb.start(lambda rank: os.environ["TRIAL"], nprocs=2, devices="free", timeout=60)
    monkeypatch.setenv("TRIAL", "second")
    assert not launch.wait(0.3)
    holder.kill()
    assert launch.results() == ["first"] * 2


def test_ctrl_c_ends_the_wait(holding, tmp_path):
    holding("--devices", "3,2,1,0")
    with background(COMMAND, "run", "--devices", "free", tmp_path / "hold.py") as waiter:
        assert "waiting for 1 free cuda device, of 4" in waiter.stderr.readline()
        waiter.send_signal(signal.SIGINT)
        assert waiter.wait(DEADLINE) == 130


def test_a_claim_does_not_live_on_in_a_fork_of_its_holder(host, tmp_path):
    host.gpus(1)
    code = """
import os, pathlib, time, pjrt_bridge as pb
from support.workers import announce
group = pb.Group()
os.fork() or announce(pathlib.Path("child"))
time.sleep(1000)"""
    with background(sys.executable, "-c", code, cwd=tmp_path, stdout=None, stderr=None) as caller:
        (child,) = announced(tmp_path / "child")
        try:
            caller.kill()
            assert pb.spawn(lambda rank: rank, devices="free", timeout=60) == [0]
        finally:
            os.kill(child, signal.SIGKILL)


@pytest.mark.slow
def test_twenty_commands_at_once_never_share(host, tmp_path):
    host.gpus(4)
    job = 'for n in $(echo "$CUDA_VISIBLE_DEVICES" | tr , " "); do mkdir "$n" && sleep 0.05 && rmdir "$n" || exit 1; done'
    with contextlib.ExitStack() as stack:
        commands = [
            stack.enter_context(
                background(
                    COMMAND,
                    "run",
                    "--devices",
                    "free",
                    "-n",
                    1 + n % 2,
                    "--exec",
                    "sh",
                    "-c",
                    f'[ "$RANK" != 0 ] || {{ {job}; }}',
                    cwd=tmp_path,
                )
            )
            for n in range(20)
        ]
        said = [each.communicate(timeout=DEADLINE)[1] for each in commands]
    assert [each.returncode for each in commands] == [0] * 20, said


def test_a_gpu_that_another_program_computes_on_is_not_free(host, build_fake, monkeypatch):
    host.gpus(2).computing("GPU-000", 5_000_000)
    shutil.copy(build_fake("fake_nvml"), host.write("usr/lib/libnvidia-ml.so.1"))
    monkeypatch.setenv("FAKE_NVML_GPUS", "2")
    assert pb.spawn(mask, devices="free", timeout=60) == ["1"]


@pytest.mark.slow
def test_sharing_is_warned_of_while_enough_are_free(holding):
    holder = holding("-n", 2)
    with pytest.warns(
        RuntimeWarning,
        match=rf'cuda:0, cuda:1 are held by pid {holder.pid} .*hold.py.*"free".*\[2, 3\]',
    ):
        pb.spawn(mask, nprocs=2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        pb.spawn(mask, nprocs=3)
        pb.spawn(mask, devices=[2])
    assert f"cuda:1  pid {holder.pid} (" in run(COMMAND, "devices").stdout
    held = json.loads(run(COMMAND, "devices", "--json").stdout)["cuda"]["holders"]
    assert held == [{"device": index, "pids": [holder.pid]} for index in (0, 1)]


def test_a_strangers_names_fail_no_launch(host, monkeypatch):
    host.gpus(1)
    monkeypatch.setattr(ports, "_CANDIDATES", range(29100, 29104))
    (identity,) = pb.native._device_identities("cuda", {})
    names = [f"pjrt-bridge-port-{port}" for port in ports._CANDIDATES]
    names += [f"pjrt-device/{identity}", f"pjrt-claim/1/x/{identity}", "pjrt-claim/\udcff\n/"]
    with contextlib.ExitStack() as stack:
        for name in names:
            with contextlib.suppress(OSError):  # Another run of this test may have the ports'.
                stack.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0{name}")
        assert pb.spawn(lambda rank: rank, timeout=60) == [0]


def test_on_cpu_all_are_free_and_in_a_join_none_can_be_chosen():
    assert pb.spawn(lambda rank: rank, nprocs=3, devices="free") == [0, 1, 2]
    assert (
        "has chosen its device"
        in python("pb.spawn(print, devices='free')", env=IN_A_JOIN, status=1).stderr
    )


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1")
def test_binding_holds_for_threads_and_children_and_follows_the_devices(host, preload):
    host.numa(nodes=2, cores=1).gpus_on_nodes(0, 1)

    def cpus(*_):
        with concurrent.futures.ThreadPoolExecutor() as threads:
            in_thread = threads.submit(os.sched_getaffinity, 0).result()
        return (
            in_thread,
            subprocess.check_output(["taskset", "-cp", str(os.getpid())]).split()[-1],
            os.environ["OMP_NUM_THREADS"],
        )

    options = {"numa_binding": "Node", "preload": preload}
    assert pb.spawn(cpus, devices=[1, 0], **options) == [({1}, b"1", "1"), ({0}, b"0", "1")]
    with pb.DevicePool(devices=[1], **options) as pool:
        assert pool.submit(cpus).result(60)[0] == {1}
    done = run(
        COMMAND,
        "run",
        "--numa_binding=node",
        "--devices=1,",
        "--exec",
        "sh",
        "-c",
        "grep Cpus_allowed_list /proc/self/status",
    )
    assert done.stdout.split()[-1] == "1"

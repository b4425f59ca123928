"""Why a job is stuck or slow, with no change to its script."""

import contextlib
import json
import os
import random
import re
import signal
import threading
import time

import psutil
import pytest

import pjrt_bridge as pb
from pjrt_bridge._cli import stragglers
from pjrt_bridge._launcher.control import stalls
from pjrt_bridge._launcher.wire.samples import Sample
from support.running import (
    COMMAND,
    DEADLINE,
    PROGRAMS,
    background,
    needs,
    require_namespaces,
    run,
    wait_until,
)
from support.workers import announce, announced, await_file

JOB = PROGRAMS / "stalls/job.py"
pytestmark = pytest.mark.slow


def load_batch():
    time.sleep(1000)


def one_never_comes(rank):
    load_batch() if rank == 1 and not pb.restart_count() else pb.barrier()
    return rank


def test_a_verdict_comes_unasked_once_and_kills_nothing(tmp_path, monkeypatch, caplog):
    def work(rank):
        for step in "ab":
            rank == 1 and await_file(tmp_path / step)
            pb.barrier()

    monkeypatch.setattr(stalls, "SECONDS_BEFORE_VERDICT", 3.5)
    with pb.start(work, nprocs=3, timeout=120) as launch:
        wait_until(lambda: caplog.text)
        (tmp_path / "a").touch()
        assert not launch.wait(5)
        (tmp_path / "b").touch()
    (verdict,) = caplog.messages
    assert re.search(
        r"(?s)Ranks 0, 2 have waited \d s for rank 1.*barrier\(\), at .* in work.*Rank 1:.*in await_file",
        verdict,
    )


def test_stall_timeout_ends_the_attempt_and_restarts_apply(spawn, caplog):
    with pytest.raises(pb.DeadlineExceededError, match=r"(?s)for rank 1.*in load_batch"):
        spawn(one_never_comes, nprocs=2, stall_timeout=1)
    assert spawn(one_never_comes, nprocs=2, stall_timeout=1, max_restarts=1) == [0, 1]
    assert re.search(r"(?s)in load_batch.*Starting the workers again", caplog.text)


def test_a_loop_of_retries_is_one_wait():
    def work(rank):
        while True:
            with contextlib.suppress(pb.DeadlineExceededError):
                load_batch() if rank else pb.barrier(timeout=0.5)

    with pytest.raises(pb.DeadlineExceededError, match="has stalled"):
        pb.spawn(work, nprocs=2, stall_timeout=1.5, timeout=60)


def test_in_a_group_it_ends_only_the_call():
    with pb.Group(2, stall_timeout=1) as group:
        for _ in range(2):
            with pytest.raises(pb.DeadlineExceededError, match=r"(?s)for rank 1.*in load_batch"):
                group.run(one_never_comes, timeout=60)
            assert group.run(lambda rank: time.sleep(0.2) or pb.all_gather(rank)) == [[0, 1]] * 2


@pytest.mark.parametrize("how", ["breakpoint()", "import pdb; pdb.Pdb(stdin=open(0)).set_trace()"])
def test_a_paused_debugger_is_no_stall(tmp_path, how):
    pexpect = pytest.importorskip("pexpect")
    (tmp_path / "job.py").write_text(
        f"import pjrt_bridge as pb\nif pb.global_ordinal(): {how}\npb.barrier()\nprint('met')"
    )
    with pexpect.spawn(
        COMMAND, ["run", "-n2", "--stall-timeout=1", str(tmp_path / "job.py")], timeout=DEADLINE
    ) as terminal:
        terminal.expect_exact("(Pdb")
        time.sleep(2.5)
        terminal.sendline("c")
        terminal.expect_exact("met")


def test_ctrl_z_is_no_stall(tmp_path):
    def work(rank):
        rank and await_file(tmp_path / "go")
        rank or announce(tmp_path / "waiting")
        pb.barrier()

    with pb.start(work, nprocs=2, stall_timeout=4, timeout=120) as launch:
        announced(tmp_path / "waiting")
        time.sleep(0.4)
        for number, seconds in ((signal.SIGSTOP, 4.2), (signal.SIGCONT, 0.6)):
            for pid in launch.pids():
                os.kill(pid, number)
            time.sleep(seconds)
        (tmp_path / "go").touch()


def test_a_worker_has_no_thread_of_ours_until_it_needs_one(spawn):
    assert spawn(lambda rank: psutil.Process().num_threads(), nprocs=2) == [1, 1]


@needs("torch")
class TestWithTorch:
    def command(self, fault, *flags):
        return COMMAND, "run", "-n", 3, *flags, JOB, fault

    @pytest.mark.parametrize(
        ("fault", "verdict"),
        [
            (
                "hung_loader",
                r"Ranks 0, 2 have waited .* for rank 1, in collective 2 of the default group:\n  Ranks 0, 2: all_reduce, at \S+job.py:\d+ in hung_loader.*In 1 child process:\n[^\n]* in __getitem__",
            ),
            ("hung_spawned_loader", r"for rank 1.*In 1 child process:\n[^\n]* in __getitem__"),
            ("in_a_new_group", r"for rank 1, in collective 1 of the default group"),
            ("in_subgroup", r"Rank 0 has waited .* for rank 1, in collective 1 of group"),
        ],
    )
    def test_the_absent_rank_is_named(self, fault, verdict):
        limit = 12 if "spawned" in fault else 3
        done = run(
            *self.command(fault, "--stall-timeout", limit, "--grace-period", 0.5), status=124
        )
        assert re.search(f"(?s){verdict}", done.stderr), done.stderr

    def test_what_can_never_finish_is_said_unasked(self):
        with background(*self.command("other_group")) as job:
            said = "".join(job.stderr.readline() for _ in range(5))
            assert job.poll() is None
        assert re.search(
            r"(?s)wait for each other.*Rank \d has waited.*other_group.*Rank \d has", said
        ), said

    @pytest.mark.parametrize(
        ("fault", "first", "second"),
        [
            ("other_collective", "all_reduce of 1 Float value", "barrier"),
            ("other_size", "all_reduce of 10 Float values", "all_reduce of 1000 Float values"),
        ],
    )
    def test_a_mismatch_is_in_the_error_even_if_gloo_aborts(self, fault, first, second):
        done = run(*self.command(fault, "--stall-timeout", 6), status=None)
        error = re.split("ABORTED|DEADLINE_EXCEEDED", done.stderr)[1]
        assert re.search(rf"Ranks 0, 2: {first}, at \S+job.py:\d+ in {fault}", error), error
        assert re.search(rf"Rank 1: {second}, at \S+job.py:\d+ in {fault}", error), error

    def test_an_abort_is_explained_though_the_sender_has_finished(self):
        error = run(*self.command("larger_broadcast"), status=None).stderr.partition("ABORTED")[2]
        assert re.search(r"(?s)broadcast of 10 Float values, at .* brings a larger size", error), (
            error
        )

    def test_subgroups_pipelines_and_long_loads_are_no_stall(self):
        assert "pjrt-bridge" not in run(*self.command("healthy", "--stall-timeout", 2)).stderr

    def test_across_hosts_each_launcher_gives_its_own_ranks_numbers(self, free_port):
        flags = [
            "--nnodes",
            2,
            "--nproc-per-node",
            2,
            "--master-addr",
            "127.0.0.1",
            "--master-port",
            free_port,
        ]
        with background(COMMAND, "run", *flags, "--node-rank", 0, JOB, "hung_loader"):
            done = run(
                COMMAND,
                "run",
                *flags,
                "--node-rank",
                1,
                "--stall-timeout",
                2,
                JOB,
                "hung_loader",
                status=124,
            )
        assert re.search(
            r"Ranks 2, 3 have waited .* on other hosts, in collective 2 of", done.stderr
        ), done.stderr

    def test_without_the_recorder_exchanges_still_get_a_verdict(self):
        def work(rank):
            import torch

            del torch._C._distributed_c10d._dump_fr_trace_json
            torch.distributed.init_process_group("gloo")
            one_never_comes(rank)

        with pytest.raises(pb.DeadlineExceededError, match="for rank 1"):
            pb.spawn(work, nprocs=2, stall_timeout=1, timeout=120)


@pytest.mark.parametrize("meeting", ["exchange", pytest.param("torch", marks=needs("torch"))])
def test_sampling_names_a_slow_rank_and_its_line(tmp_path, meeting):
    with background(
        COMMAND, "run", "-n", 4, PROGRAMS / "stalls/uneven.py", meeting, 2, cwd=tmp_path
    ) as job:
        await_file(tmp_path / "running")
        (launch,) = json.loads(run(COMMAND, "ps", job.pid, "--sample", 4, "--json").stdout)[
            "launches"
        ]
    (slow,) = launch["sample"]["slow"]
    assert slow["rank"] == 2
    assert slow["lines"][0]["line"].endswith("in augment")


def test_sampling_names_nobody_whose_lateness_is_chance():
    for seed in range(200):
        chance, now = random.Random(seed), 0.0
        for slowness, expected in ((1, []), (1.1, [2])):
            arrivals = [{} for _ in range(4)]
            for step in range(100):
                for rank, own in enumerate(arrivals):
                    own[str(step)] = now + chance.gauss(0.05, 0.002) * (
                        slowness if rank == 2 else 1
                    )
                now = max(own[str(step)] for own in arrivals)
            found = stragglers.judge(
                {rank: Sample({}, [0] * 10, own) for rank, own in enumerate(arrivals)}
            )
            assert [each["rank"] for each in found["slow"]] == expected


def test_a_killed_worker_has_its_memory_and_what_its_control_group_shows(tmp_path):
    def die(rank):
        held = b"x" * 300_000_000
        os.kill(os.getpid(), held[0] and signal.SIGKILL)

    with pytest.raises(pb.WorkerError, match=r"memory had reached [3-9]\d\d MB. SIGKILL often"):
        pb.spawn(die, timeout=120)
    counters = "/sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"
    job = f"sleep 0.5; echo oom_kill 1 | tee {counters}; kill -KILL $$"
    script = f'mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory && echo oom_kill 0 | tee {counters} && exec "$@"'
    done = run(
        *require_namespaces("m"),
        "sh",
        "-c",
        script,
        "sh",
        COMMAND,
        "run",
        "--exec",
        "sh",
        "-c",
        job,
        status=137,
    )
    assert "shows that the out-of-memory killer has acted" in done.stderr


def test_asking_for_stacks_never_crashes_a_busy_worker(tmp_path):
    def nest(depth):
        yield from nest(depth - 1) if depth else [0]

    def churn():
        while not (tmp_path / "go").exists():
            [sum(nest(depth)) for depth in range(300)]

    def work(rank):
        threading.Thread(target=churn).start()
        announce(tmp_path / "ready")
        os.system(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done")

    with pb.start(work, timeout=120) as launch:
        announced(tmp_path / "ready")
        answers = [launch.stacks() for _ in range(20)]
        (tmp_path / "go").touch()
    assert any("in work" in each for each in answers)

"""barrier, broadcast and all_gather: in a launch on one host, and through a store."""

import ast
import os
import shutil
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import pjrt_bridge as pb
from programs.cluster import exchanges
from programs.cluster.exchanges import failure
from support.hosts import srun
from support.running import COMMAND, PROGRAMS, answer, python, run, together
from support.workers import announce, await_file

slow = pytest.mark.slow
LIMIT = 64 << 20


@pytest.fixture(
    params=[
        "processes",
        "threads",
        pytest.param("tasks", marks=slow),
    ]
)
def three_replicas(request, free_port):
    """Runs a scenario in one of our launches, or in srun's tasks on two hosts."""

    def launch(scenario, *args):
        if request.param != "tasks":
            per_process = 3 if request.param == "threads" else 1
            work = getattr(exchanges, scenario)
            return pb.spawn(work, args, devices=3, devices_per_process=per_process, timeout=120)
        return on_hosts([2, 1], free_port, scenario, args)

    return launch


def on_hosts(tasks, port, scenario, args=(), **options):
    command = [sys.executable, exchanges.__file__, scenario, repr(args), repr(options)]
    step = [(command, srun(n, tasks, "127.0.0.1", MASTER_PORT=port)) for n in range(sum(tasks))]
    return [result for printed in together(step) for result in ast.literal_eval(printed or "[]")]


def test_values_arrive_in_ordinal_order(three_replicas):
    assert three_replicas("basics") == [[0, 1, 2]] * 3


@slow
def test_threads_of_workers_on_two_hosts(free_port):
    results = on_hosts([1, 1], free_port, "basics", nprocs=1, devices_per_process=2)
    assert results == [[0, 1, 2, 3]] * 4


def test_a_timeout_names_the_absent_and_counts_as_no_call(three_replicas, tmp_path):
    message = (
        "DeadlineExceededError: all_gather() timed out after 0.3 s: ranks 0, 2 had not arrived."
    )
    assert three_replicas("late", str(tmp_path)) == [
        (text, 1, [0, 1, 2]) for text in (None, message, None)
    ]


def test_another_call_fails_on_every_rank_and_the_next_works(three_replicas):
    results = three_replicas("other_call")
    assert [gathered for _, gathered in results] == [[0, 1, 2]] * 3
    calls = ["broadcast(source=0)", "broadcast(source=1)", "barrier()"]
    for rank, (message, _) in enumerate(results):
        assert message in [
            f"FailedPreconditionError: Rank {rank} called {calls[rank]}, but rank {n} called {call}."
            for n, call in enumerate(calls)
            if n != rank
        ]


def test_another_call_is_named_before_the_last_rank_comes(tmp_path):
    def work(rank):
        if rank == 2:
            await_file(tmp_path / "0"), await_file(tmp_path / "1")
        message = failure(pb.all_gather, 0) if rank == 1 else failure(pb.barrier)
        announce(tmp_path / str(rank))
        return "rank 1 called all_gather()" in message.lower(), pb.all_gather(rank)

    assert pb.spawn(work, nprocs=3, timeout=120) == [(True, [0, 1, 2])] * 3


@pytest.mark.parametrize("per_process", [1, 2])
def test_a_rank_that_has_returned_is_named(per_process):
    with pytest.raises(pb.WorkerError, match=r"barrier\(\) cannot finish: rank 1 has returned"):
        pb.spawn(
            lambda rank: rank == 1 or pb.barrier(),
            devices=2,
            devices_per_process=per_process,
            timeout=120,
        )


def test_a_rank_that_died_is_named_and_blamed(tmp_path):
    def work(rank):
        signal = exchanges.signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pb.barrier()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        (tmp_path / "seen").write_text(failure(pb.barrier))
        pb.barrier()

    with pytest.raises(pb.WorkerError) as caught:
        pb.spawn(work, nprocs=2, grace_period=60)
    assert (caught.value.rank, caught.value.signal) == (1, 9)
    assert "rank 1 was killed by signal 9" in (tmp_path / "seen").read_text()


def test_a_rank_may_be_several_programs_and_is_named_when_it_exits():
    gather = "import pjrt_bridge as pb; print(pb.all_gather(pb.global_ordinal()))"
    shell = '"$0" -c "$1"; "$0" -c "$1"; [ "$RANK" = 1 ] || "$0" -c "$1"'
    done = run(
        COMMAND, "run", "-n", 2, "--exec", "sh", "-c", shell, sys.executable, gather, status=1
    )
    assert done.stdout.count("[0, 1]") == 4
    assert "rank 1 has exited with status 0" in done.stderr


def test_a_script_with_two_devices_takes_part_as_one(host):
    host.tpus("v3", 4)
    printed = run(COMMAND, "run", "-n", 2, PROGRAMS / "cluster/two_replicas_each.py").stdout
    assert printed.splitlines() == [str(([0, 1], [[0, 1, 2, 3]] * 2, [0, 1]))] * 2


def test_a_restart_reads_nothing_that_the_last_attempt_left():
    def work(rank):
        if rank == 1 and pb.restart_count() == 0:
            os._exit(3)
        return pb.all_gather(pb.restart_count())

    assert pb.spawn(work, nprocs=2, max_restarts=1, timeout=120) == [[1, 1]] * 2


def test_ctrl_c_interrupts_a_wait(tmp_path):
    assert pb.spawn(exchanges.interrupted, [tmp_path], 2, timeout=120) == [[0, 1]] * 2


@slow
def test_ctrl_c_interrupts_a_wait_on_a_store(tmp_path, free_port):
    assert on_hosts([2], free_port, "interrupted", (str(tmp_path),)) == [[0, 1]] * 2


@slow
@pytest.mark.parametrize("own_store", [True, False])
def test_the_limit_is_exact(free_port, own_store):
    results = (
        pb.spawn(exchanges.at_the_limit, nprocs=2)
        if own_store
        else on_hosts([2], free_port, "at_the_limit")
    )
    refusal = (
        f"InvalidArgumentError: Cannot exchange a value of {LIMIT + 1} bytes: the limit is 64 MiB."
    )
    assert results == [(refusal, LIMIT)] * 2


@slow
def test_rank_0_may_end_as_soon_as_its_call_returns(free_port):
    assert on_hosts([2], free_port, "rank_0_ends_first") == [(2, "UnavailableError")]


@slow
@pytest.mark.parametrize(
    ("task", "words"), [(0, "ranks 1-7 had not"), (3, "rank 0 had not arrived. Cannot reach")]
)
def test_a_first_call_names_those_who_never_came(free_port, task, words):
    env = srun(task, [8], MASTER_PORT=free_port)
    assert words in run(sys.executable, exchanges.__file__, "first_call", [0.3], {}, env=env).stdout


@slow
def test_100000_calls_leave_no_growth():
    def work(rank):
        def footprint():
            pb.barrier()
            files = Path(os.environ["PJRT_BRIDGE_LAUNCH_DIR"]).glob("exchange*")
            sizes = sorted(file.stat().st_size for file in files)
            pb.barrier()
            return psutil.Process().memory_info().rss, psutil.Process().num_fds(), sizes

        seen = []
        for calls in (1000, 100_000):
            for step in range(calls // 2):
                pb.barrier()
                pb.all_gather(bytes(5000) if step % 500 == 0 else step)
            seen.append(footprint())
        return seen

    for (memory, *files), (memory_after, *files_after) in pb.spawn(work, nprocs=2, timeout=170):
        assert files == files_after
        assert memory_after - memory < 400_000  # 4 bytes a call.


class Shared(pb.KeyValueStore):
    """For replicas that share a process, which all find the one in this module."""

    values = {}  # noqa: RUF012

    def put(self, key, value):
        self.values[key] = value

    def try_get(self, key):
        return self.values.get(key)


def test_a_store_does_not_grow_and_its_old_keys_are_not_read():
    def work(rank):
        sizes = []
        for store in (Shared(), Shared()):  # The second finds all that the first left.
            for calls in (5, 100):
                for step in range(calls):
                    value = bytes([rank + step]) * (1 if step % 5 else 600_000)
                    assert pb.all_gather(value, store=store)[1][0] == 1 + step
                pb.barrier()
                sizes.append((len(store.values), sum(map(len, store.values.values()))))
                pb.barrier()
        return sizes

    sizes, _ = pb.spawn(work, nprocs=1, devices_per_process=2, timeout=120)
    assert (sizes[0], sizes[2]) == (sizes[1], sizes[3])
    assert sizes[3][1] < 2000


def test_what_a_dead_attempt_left_in_a_store_is_not_read():
    def work(rank):
        first = Shared()
        for leaver in (0, 1):  # Each in turn begins a meeting that nobody comes to.
            if rank == leaver:
                assert "timed out" in failure(pb.all_gather, "dead", store=first, timeout=0.05)
            pb.barrier()
        return pb.all_gather(rank, store=Shared()) + pb.all_gather(rank, store=first)

    assert pb.spawn(work, nprocs=1, devices_per_process=2, timeout=120) == [[0, 1, 0, 1]] * 2


def test_a_stores_own_exception_comes_through():
    class Broken(Shared):
        def try_get(self, key):
            raise OSError("disk on fire")

    with pytest.raises(pb.WorkerError, match="raised OSError: disk on fire"):
        pb.spawn(lambda rank: pb.barrier(store=Broken()), nprocs=2, timeout=120)


def test_a_second_thread_of_one_replica_is_refused(tmp_path):
    def work(rank):
        if rank == 1:
            await_file(tmp_path / "refused")
            return pb.barrier()

        def intrude():
            while "in another exchange" not in failure(pb.barrier, timeout=0.001):
                time.sleep(0.05)
            announce(tmp_path / "refused")

        threading.Timer(0.05, intrude).start()
        while failure(pb.barrier):
            pass

    assert pb.spawn(work, nprocs=2, timeout=120) == [None, None]


@slow
def test_a_replica_may_return_while_another_of_its_process_imports_torch():
    code = """
        import time
        def work(rank):
            if rank == 0:
                import torch
            while "torch" not in sys.modules:
                time.sleep(0.001)
            return [rank]
        print(pb.spawn(work, nprocs=1, devices_per_process=2, timeout=120))
    """
    assert answer(code) == [[0], [1]]


def test_exchanges_go_on_after_a_cleaner_has_removed_the_launchs_directory():
    def work(rank):
        pb.barrier()
        if rank == 0:
            shutil.rmtree(os.environ["PJRT_BRIDGE_LAUNCH_DIR"])
        pb.barrier()
        return [len(value) for value in pb.all_gather(bytes(10_000 + rank))]

    assert pb.spawn(work, nprocs=2, timeout=120) == [[10_000, 10_001]] * 2


def test_alone_they_return_at_once():
    value = [1]
    assert pb.barrier() is None
    assert pb.broadcast(value) is value
    assert pb.all_gather(None) == [None]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: pb.broadcast(1, source=1), "source=1 must be a rank from 0 to 0"),
        (lambda: pb.broadcast(1, source="0"), "source='0' must be"),
        (lambda: pb.barrier(timeout=0), "above 0"),
        (lambda: pb.barrier(timeout=float("nan")), "above 0"),
        (lambda: pb.barrier(timeout="soon"), "not a number"),
        (lambda: pb.barrier(store={}), "not a dict"),
        (lambda: pb.all_gather(threading.Lock()), "Cannot pickle the lock"),
        (lambda: pb.all_gather(np.broadcast_to(0.0, 1 << 40)), "limit is 64 MiB"),
        (lambda: pb.all_gather([bytes(LIMIT)]), "limit is 64 MiB"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(pb.InvalidArgumentError, match=words):
        call()


def test_on_one_host_no_framework_is_imported_and_nothing_listens():
    code = """
        def work(rank):
            import psutil
            pb.barrier()
            return {"torch", "jax"} & {*sys.modules} or psutil.Process().net_connections()
        print(pb.spawn(work, nprocs=2))
    """
    assert answer(code) == [[], []]


def test_with_no_framework_another_launchers_job_is_told_what_it_needs():
    errors = python("sys.modules['torch'] = None; pb.barrier()", env=srun(0, [2]), status=1).stderr
    assert "barrier() needs a store" in errors
    assert "install torch" in errors

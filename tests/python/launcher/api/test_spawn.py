"""What a worker is given, and what comes back."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import pjrt_bridge as pb
from support.running import run
from support.workers import announce, announced, await_file


def test_results_come_in_ordinal_order(spawn, tmp_path):
    def last_first(rank, word):
        await_file(*[tmp_path / str(later) for later in range(rank + 1, 3)])
        announce(tmp_path / str(rank))
        return rank, word, pb.world_size(), pb.is_master(), pb.is_initialized(), len(pb.devices())

    assert spawn(last_first, ["hi"], 3) == [(n, "hi", 3, n == 0, False, 1) for n in range(3)]


def test_several_replicas_share_a_process(spawn):
    def report(rank, seen):
        seen.append(rank)
        return (
            pb.local_ordinal(),
            pb.process_index(),
            pb.device().id,
            os.environ["WORLD_SIZE"],
            seen,
        )

    assert spawn(report, ([],), 2, devices_per_process=3) == [
        (n, n // 3, n % 3, "2", [n]) for n in range(6)
    ]


def test_the_environment_is_there_before_the_script_is_imported(script):
    command = script("""
        AT_IMPORT = dict(os.environ)
        def report(rank):
            return AT_IMPORT
        if __name__ == "__main__":
            before = dict(os.environ)
            seen = spawn(report, nprocs=2, env={"EXTRA": 1, "UNWANTED": None})[1]
            assert os.environ == before
            print(*(f"{name}={value}" for name, value in seen.items()), sep="\\n")
    """)
    lines = run(*command, env={"UNWANTED": "x", "LOCAL_RANK": "7"}).stdout.splitlines()
    threads = max(pb.discover()["cpu"].device_count // 2, 1)
    expected = f"""RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 GROUP_RANK=0 MASTER_ADDR=127.0.0.1
        PJRT_DEVICE=CPU PJRT_LOCAL_PROCESS_RANK=1 PJRT_LOCAL_PROCESS_COUNT=2 OMP_NUM_THREADS={threads}
        JAX_PLATFORMS=cpu CUDA_VISIBLE_DEVICES= CPU_NUM_DEVICES=1 EXTRA=1"""
    assert set(expected.split()) - set(lines) == set()
    assert "UNWANTED=x" not in lines


def test_a_workers_counts_are_the_jobs(spawn):
    def report(rank):
        del os.environ["WORLD_SIZE"]
        with pytest.raises(pb.FailedPreconditionError):
            pb.set_replication_devices([])
        return pb.replication_devices(), pb.placement()

    assert spawn(report, nprocs=2)[1] == (
        ["CPU:0", "CPU:1"],
        pb.Placement("pjrt-bridge", 1, 2, 1, 2, 0, 1, 1),
    )


@pytest.mark.parametrize(
    "request_",
    [
        {"nprocs": 0}, {"nprocs": True}, {"nprocs": 1025}, {"nprocs": 2, "devices": 3}, {"nprocs": 1.5},
        {"devices": 3, "devices_per_process": 2}, {"nprocs": 1024, "devices_per_process": 2},
        {"timeout": 0}, {"timeout": "soon"}, {"grace_period": -1}, {"grace_period": float("nan")},
        {"args": "text"}, {"env": {"RANK": "3"}}, {"env": {"A=B": "c"}}, {"env": {"A": "\0"}},
        {"env": {"MASTER_PORT": "http"}}, {"log_dir": "/dev/null/logs"}, {"preload": ["a-b"]},
        {"preload": ["no_such_module"]}, {"fn": None}, {"log_dir": "~nosuchuser/logs"},
        {"max_restarts": -1}, {"max_restarts": 1.5},
    ],
)  # fmt: skip
def test_bad_requests_are_refused(request_):
    with pytest.raises(pb.InvalidArgumentError):
        pb.spawn(**{"fn": abs, **request_})


def test_a_launch_inside_a_worker_is_refused(spawn):
    with pytest.raises(pb.WorkerError, match="inside a worker") as caught:
        spawn(lambda rank: pb.spawn(abs))
    assert isinstance(caught.value.__cause__, pb.FailedPreconditionError)


def test_a_taken_port_is_unavailable(spawn):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        pytest.raises(pb.UnavailableError, match="taken"),
    ):
        spawn(abs, env={"MASTER_PORT": server.getsockname()[1]})


def test_launches_from_threads_share_no_port_and_nothing_listens(spawn, tmp_path):
    def hold(rank, index):
        announce(tmp_path / str(index), os.environ["MASTER_PORT"])
        await_file(tmp_path / "go")
        return index

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda index: spawn(hold, [index]), range(4), timeout=120)
        ports = announced(*[tmp_path / str(index) for index in range(4)])
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections()]
        (tmp_path / "go").touch()
        assert list(results) == [[0], [1], [2], [3]]
    assert (len(set(ports)), sockets) == (4, [])


def test_workers_outlive_the_thread_that_started_their_template(spawn):
    pb.shutdown()
    thread = threading.Thread(target=spawn, args=[abs])
    thread.start()
    thread.join(120)
    assert spawn(lambda rank: time.sleep(0.3) or "done") == ["done"]


def test_the_callers_streams_may_be_closed(script, tmp_path):
    command = script("""
        if __name__ == "__main__":
            os.close(0), os.close(1)
            (HERE / "result").write_text(str(spawn(lambda rank: print("lost") or sys.stdin.read(), nprocs=2)))
    """)
    run(*command)
    assert (tmp_path / "result").read_text() == "['', '']"


def test_a_worker_ends_as_python_does(program, tmp_path):
    command = program("leaves_things_open.py")
    assert run(*command).stdout == "thread\nexit handler saved saved\n"
    assert list(tmp_path.glob("*.scratch")) == []

"""What multiprocessing can share is shared, and large values exist once."""

import contextlib
import multiprocessing
import os
import queue
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import pjrt_bridge as pb
from support.running import PROGRAMS, answer_of, needs, run, wait_until
from support.workers import announce, announced, await_file

SHARING = PROGRAMS / "sharing"
SPAWNING = multiprocessing.get_context("spawn")


@pytest.mark.slow
def test_workers_share_what_multiprocessings_children_do():
    ours, theirs = (
        run(sys.executable, SHARING / "primitives.py", how) for how in ("ours", "multiprocessing")
    )
    assert (ours.stdout, ours.stderr) == (theirs.stdout, "")
    assert ours.stdout.startswith("2 [1, 2] [(0, 1), (1, 2)]\n")


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_pipe_ends_when_its_workers_close_it(preload, tmp_path, replicas):
    def work(rank, pipe):
        pipe.send_bytes(b"x")
        pipe.close()
        await_file(tmp_path / "go")

    near, far = multiprocessing.Pipe()
    with pb.start(work, [far], 2, devices_per_process=replicas, preload=preload, timeout=120):
        far.close()
        assert [near.poll(60) and near.recv_bytes() for _ in range(2 * replicas)] == [
            b"x"
        ] * 2 * replicas
        assert near.poll(60)
        with pytest.raises(EOFError):
            near.recv_bytes()
        (tmp_path / "go").touch()


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (threading.Lock, 'get_context("spawn").Lock()'),
        (queue.Queue, 'get_context("spawn").Queue()'),
        (threading.Event, "has Event"),
        (
            multiprocessing.get_context("fork").Queue,
            'Make it with multiprocessing.get_context("spawn")',
        ),
        (lambda: open(os.devnull, "w"), "the file's path"),  # noqa: SIM115
    ],
)
def test_what_cannot_be_shared_gets_advice(make, advice):
    with pytest.raises(pb.InvalidArgumentError, match=r"pickle args\[0\]\['it'\], a") as caught:
        pb.spawn(print, [{"it": make()}])
    assert advice in caught.value.hint


def test_a_pipe_cannot_be_a_result():
    with pytest.raises(pb.WorkerError, match="only an argument"):
        pb.spawn(lambda rank: multiprocessing.Pipe())


def test_the_pickled_copy_is_freed_once_the_workers_have_their_arguments(preload, tmp_path):
    def bytes_in_memory_files(*pids):
        total = 0
        for file in (file for pid in pids for file in Path(f"/proc/{pid}/fd").iterdir()):
            with contextlib.suppress(FileNotFoundError):
                total += file.stat().st_size * ("memfd" in os.readlink(file))
        return total

    def work(rank, data):
        announce(tmp_path / "pids", os.getpid(), os.getppid())
        await_file(tmp_path / "go")

    with pb.start(work, [bytes(10 << 20)], preload=preload, timeout=120):
        pids = announced(tmp_path / "pids")
        wait_until(lambda: bytes_in_memory_files(os.getpid(), *pids) < 1 << 20)
        (tmp_path / "go").touch()


def is_mapped(array):
    middle = array.ctypes.data + array.nbytes // 2
    for line in Path("/proc/self/maps").read_text().splitlines():
        first, last = (int(end, 16) for end in line.split()[0].split("-"))
        if first <= middle < last:
            return "memfd" in line
    raise AssertionError


@pytest.mark.slow
def test_large_arrays_are_mapped_and_are_still_copies(spawn):
    def work(rank, arrays):
        was_mapped = is_mapped(arrays[0])
        arrays[0] += rank
        arrays[0].resize(len(arrays[0]) + 1, refcheck=False)
        return was_mapped, arrays

    square = np.arange(10**6).reshape(1000, -1)
    read_only = np.frombuffer(bytes(range(256)) * 4001, np.uint8)
    arrays = [np.arange(5 << 20), square.T, square[::2, ::-3], square.astype("M8[s]"), read_only]
    for rank, (was_mapped, back) in enumerate(spawn(work, [arrays], 2)):
        assert was_mapped
        assert np.array_equal(back[0], np.append(arrays[0] + rank, 0))
        assert all(map(np.array_equal, back[1:], arrays[1:]))
        assert (back[1].flags.f_contiguous, back[4].flags.writeable) == (True, False)
    assert arrays[0][1] == 1


@needs("torch")
@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_tensors(strategy):
    assert run(sys.executable, SHARING / "tensors.py", strategy).stdout == "ok\n"


@needs("torch")
@pytest.mark.slow
def test_torchs_manager_cleans_up_after_a_killed_worker(tmp_path):
    assert run(sys.executable, SHARING / "loader_files.py", cwd=tmp_path).stdout == "9 []\n"


@needs("torch")
@pytest.mark.slow
def test_tensors_of_every_kind_travel_and_views_stay_views():
    assert run(sys.executable, SHARING / "tensor_kinds.py").stdout == "ok\n"


@needs("torch")
@pytest.mark.slow
def test_a_distributed_tensor_in_a_result_is_whole_or_refused():
    whole = [[1, 1], [1, 1], [2, 2], [1, 1, 1, 1]]
    assert answer_of("sharing/sharded_results.py") == ["refused"] * 4 + whole


@pytest.fixture(scope="module")
def manager():
    with SPAWNING.Manager() as made:
        yield made


def test_with_restarts_what_could_stay_locked_is_refused(manager):
    names = ["Queue", "JoinableQueue", "SimpleQueue", "RLock", "Semaphore", "Event", "Condition"]
    values = [getattr(SPAWNING, name)() for name in names]
    values += [SPAWNING.Value("i"), SPAWNING.Barrier(1)]
    values += [manager.Lock(), manager.Condition(), manager.Barrier(1)]
    for value in values:
        with pytest.raises(
            pb.InvalidArgumentError, match=r"args\[0\]\[0\].*max_restarts"
        ) as caught:
            pb.spawn(print, [[value]], max_restarts=1, timeout=120)
        assert "Manager().Queue()" in caught.value.hint


def test_with_restarts_what_survives_a_killed_worker_is_shared(manager):
    def work(rank, reports, event, count, pipe):
        count.value += 1
        reports.put(count.value)
        if not pb.restart_count():
            os.kill(os.getpid(), signal.SIGKILL)
        event.set()
        pipe.send("done")

    reports, event, (near, far) = manager.Queue(), manager.Event(), SPAWNING.Pipe()
    count = SPAWNING.Value("i", lock=False)
    pb.spawn(work, (reports, event, count, far), 1, max_restarts=1, timeout=120)
    assert [reports.get_nowait(), reports.get_nowait(), event.is_set()] == [1, 2, True]
    assert (near.poll() and near.recv()) == "done"

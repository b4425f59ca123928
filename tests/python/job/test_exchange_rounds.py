"""An exchange gets its own round's values or an error, whatever cuts calls short or makes them."""

import contextlib
import fcntl
import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import pjrt_bridge as pb
from pjrt_bridge import native
from pjrt_bridge._exchanges import calls
from programs.cluster.exchanges import failure
from support.hosts import srun
from support.running import COMMAND, run
from support.workers import announce, await_file

slow = pytest.mark.slow
LOST = "after it had counted for the other ranks"
CHILD = "cannot be called in process"
SPLIT = {"RANK": "0", "WORLD_SIZE": "4", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}


class Interrupted(BaseException):
    pass


class Files(pb.KeyValueStore):
    """A log for each key, since replacing a file waits for the disk.

    Calls `disturb` before and after each request takes effect.
    """

    def __init__(self, directory):
        self.directory = Path(directory)
        self.disturb = lambda: None

    def put(self, key, value):
        self.disturb()
        with open(self.directory / key.hex(), "ab", buffering=0) as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            log.write(value + len(value).to_bytes(4, "big"))
        self.disturb()

    def try_get(self, key):
        self.disturb()
        value = None
        with open(self.directory / key.hex(), "a+b", buffering=0) as log:
            fcntl.flock(log, fcntl.LOCK_SH)
            if (end := log.seek(0, os.SEEK_END) - 4) >= 0:
                size = int.from_bytes(os.pread(log.fileno(), 4, end), "big")
                value = os.pread(log.fileno(), size, end - size)
        self.disturb()
        return value


@pytest.fixture(params=["board", "store"])
def store(request, tmp_path_factory):
    return Files(tmp_path_factory.mktemp("store")) if request.param == "store" else None


def launch(work, count=2):
    return pb.spawn(work, nprocs=count, timeout=120)


def is_in_a_call(frame):
    return frame is not None and (frame.f_globals is vars(calls) or is_in_a_call(frame.f_back))


def take_step(step, rank, count, **options):
    """Neighbouring steps differ in kind, so a rank whose result was lost can go on to the next."""

    def value(of):
        return step, of, bytes(600_000 if step % 40 in (10, 11) else 0)

    if step % 2:
        source = step % count
        assert pb.broadcast(value(rank), source, **options) == value(source)
    else:
        assert pb.all_gather(value(rank), **options) == [value(of) for of in range(count)]


@slow
@pytest.mark.parametrize(("seed", "interrupts"), [(0, False), (1, True)])
def test_random_delays_timeouts_and_interruptions(store, seed, interrupts):
    def work(rank):
        chance = random.Random(f"{seed} {rank}")
        met = {"timeouts": 0, "interruptions": 0, "lost": 0}

        def interrupt(number, frame):
            if is_in_a_call(frame):
                raise Interrupted

        def attempt(step, seconds):
            try:
                if interrupts:
                    signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 2 * seconds))
                take_step(step, rank, 3, timeout=chance.uniform(1e-5, seconds), store=store)
                return True
            except pb.DeadlineExceededError:
                met["timeouts"] += 1
            except Interrupted:
                met["interruptions"] += 1
            except pb.FailedPreconditionError as error:
                assert LOST in error.message
                met["lost"] += 1
                return True
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)

        signal.signal(signal.SIGALRM, interrupt)
        if store:
            store.disturb = lambda: chance.random() < 0.05 and time.sleep(chance.random() / 500)
        for step in range(100):
            time.sleep(chance.random() / 500)
            assert any(attempt(step, 0.001 * 1.5**tries) for tries in range(25))
        return met

    met = launch(work, 3)
    assert sum(own["timeouts"] for own in met) > 0
    if interrupts:
        assert sum(own["interruptions"] for own in met) > 0
    else:
        assert [own["lost"] for own in met] == [0] * 3


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.slow
def test_an_exception_at_each_point_of_a_call(store, victim):
    """The points are each line of calls.py, and each side of each request to the store."""

    def work(rank):
        lost = 0
        for step in range(160):
            points = itertools.count()

            def disturb(points=points, step=step):
                if rank == victim and next(points) == step // 2:
                    raise Interrupted

            def trace(frame, event, argument, disturb=disturb):
                if frame.f_globals is not vars(calls):
                    return None
                if event == "line":
                    disturb()
                return trace

            if store:
                store.disturb = disturb
            try:
                sys.settrace(trace)
                take_step(step, rank, 2, timeout=60, store=store)
                continue
            except Interrupted:
                pass
            finally:
                sys.settrace(None)
            if message := failure(take_step, step, rank, 2, timeout=60, store=store):
                assert LOST in message
                lost += 1
        return lost

    lost = launch(work)
    assert lost[victim] > 0
    assert lost[1 - victim] == 0


def test_a_value_that_does_not_unpickle_blocks_its_kind_of_call_until_another(store):
    class Sour:
        def __reduce__(self):
            return int, ("sour",)

    def work(rank):
        with contextlib.suppress(ValueError):
            pb.broadcast(Sour(), store=store)
        refusals = [failure(pb.broadcast, store=store) for _ in range(2 * rank)]
        pb.barrier(store=store)
        return [LOST in text for text in refusals], pb.broadcast("next", store=store)

    assert launch(work) == [([], "next"), ([True, True], "next")]


def test_a_rank_that_skips_a_step_is_not_matched_with_one_that_makes_it(store, tmp_path):
    def work(rank):
        def gather(step, timeout=60):
            return failure(pb.all_gather, step, timeout=timeout, store=store)

        if rank == 0:
            assert "timed out" in gather(0, timeout=0.01)
            announce(tmp_path / "skipped")
        await_file(tmp_path / "skipped")
        for step in (1, 2) if rank == 0 else (0, 1):
            assert "would mix two steps: rank 0 gave up a call" in gather(step)
        pb.barrier(store=store)
        return gather(3)

    assert launch(work) == [None, None]


def test_all_may_go_on_to_the_same_kind_of_call_on_another_line(store, tmp_path):
    def work(rank):
        if rank == 0:
            assert "timed out" in failure(pb.all_gather, "withdrawn", timeout=0.01, store=store)
            announce(tmp_path / "gave-up")
        await_file(tmp_path / "gave-up")
        return pb.all_gather(rank, store=store)

    assert launch(work) == [[0, 1]] * 2


def test_a_restart_forgets_what_was_cut_short(store, tmp_path):
    def work(rank):
        def gather(value, **options):
            return pb.all_gather(value, store=store, **options)

        gather("before")
        if rank == 0:
            assert "timed out" in failure(gather, "skipped", timeout=0.01)
        else:
            native._note_result_lost()
            announce(tmp_path / "idle")
        if rank == 0:
            await_file(tmp_path / "idle")
            native._note_returned(os.environ["PJRT_BRIDGE_LAUNCH_DIR"], 1)
            native._restart_exchanges(os.environ["PJRT_BRIDGE_LAUNCH_DIR"], 2)
            announce(tmp_path / "restarted")
        await_file(tmp_path / "restarted")
        if store:
            calls.forget_rounds()
        time.sleep(0.15 * rank)  # Rank 0 looks for ranks that have returned meanwhile.
        return gather(rank)

    assert launch(work) == [[0, 1]] * 2


def test_another_thread_can_see_who_waits(store, tmp_path):
    def work(rank):
        seen = []

        def watch():
            deadline = time.monotonic() + 60
            while not seen and time.monotonic() < deadline:
                seen.extend(wait for wait in native._exchange_waits() if wait[3] > 0.1)
                time.sleep(0.01)
            announce(tmp_path / "seen")

        pb.barrier(store=store)
        if rank == 1:
            threading.Thread(target=watch).start()
        else:
            await_file(tmp_path / "seen")
        pb.broadcast(source=2, store=store)
        return [(*wait[:3], wait[4]) for wait in seen], native._exchange_waits()

    assert launch(work, 3)[1] == ([(1, "broadcast(source=2)", 2, None if store else [0, 2])], [])


def test_a_meeting_is_seen_as_round_0(tmp_path):
    def work(rank):
        watching = Files(tmp_path)
        seen = []
        watching.disturb = lambda: seen.extend(native._exchange_waits())
        native._agree_on_prefix("The start", rank, 2, watching, 60)
        return {(*wait[:3], wait[4]) for wait in seen}

    assert launch(work) == [{(rank, "The start", 0, None)} for rank in range(2)]


@pytest.mark.parametrize("code", [0, 3, -9])
def test_only_a_peer_that_failed_is_a_lost_peer(tmp_path, code):
    def work(rank):
        if rank == 1:
            return await_file(tmp_path / "done") and None
        native._note_exit(os.environ["PJRT_BRIDGE_LAUNCH_DIR"], 1, code)
        verdicts = []
        for call in (pb.barrier, lambda: native._agree_on_prefix("The start", 0, 2, None, 60)):
            with pytest.raises(pb.UnavailableError) as caught:
                call()
            same_words = pb.UnavailableError(caught.value.message)
            verdicts += [calls.means_lost_peer(caught.value), calls.means_lost_peer(same_words)]
        announce(tmp_path / "done")
        return verdicts

    assert launch(work)[0] == [code != 0, False] * 2


def test_a_waiter_does_not_look_for_each_absent_ranks_exit(tmp_path):
    """Opening a FIFO blocks, so a waiter that read the ranks' notes would never time out."""

    def work(rank):
        if rank == 1:
            return await_file(tmp_path / "done") and None
        note = Path(os.environ["PJRT_BRIDGE_LAUNCH_DIR"], "exited-1")
        os.mkfifo(note)
        in_exchange = failure(pb.barrier, timeout=0.15)
        in_meeting = failure(native._agree_on_prefix, "The start", 0, 2, None, 0.15)
        note.unlink()
        announce(tmp_path / "done")
        return "timed out" in in_exchange, "timed out" in in_meeting

    assert launch(work)[0] == (True, True)


def test_a_waiter_reads_two_keys_of_a_store_however_many_ranks_there_are(tmp_path):
    def work(rank):
        keys = set()

        class Watched(Files):
            def try_get(self, key):
                keys.add(key)
                return super().try_get(key)

        store = Watched(tmp_path)
        pb.barrier(store=store)
        keys.clear()
        time.sleep(0.15 * (rank == 5))
        pb.barrier(store=store)
        return len(keys)

    assert launch(work, 6)[1:] == [2] * 5


TRY_BARRIER = """
import pjrt_bridge as pb
try:
    pb.barrier(timeout=20)
except pb.Error as error:
    print(error.message)
"""


def refusal_in_child(method):
    if method == "subprocess":
        command = [sys.executable, "-c", TRY_BARRIER]
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply_async(failure, [pb.barrier], {"timeout": 20}).get(60)


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=slow), "subprocess"])
def test_a_child_cannot_answer_as_its_rank(method):
    def work(rank):
        for _ in range(2):  # Before the rank's first exchange, and after.
            if rank == 1:
                assert f"it is a child of process {os.getpid()}," in refusal_in_child(method)
            assert pb.all_gather(rank) == [0, 1]

    launch(work)


def test_nor_can_a_daemon_that_it_started():
    def work(rank):
        command = ["sh", "-c", 'setsid "$0" -c "$1" &', sys.executable, TRY_BARRIER]
        printed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
        return CHILD in printed, pb.all_gather(rank)

    assert launch(work) == [(True, [0, 1])] * 2


@pytest.mark.parametrize(("own_place", "words"), [({}, CHILD), (SPLIT, "needs a store")])
def test_the_child_of_another_launchers_task_needs_a_place_of_its_own(own_place, words):
    parent = (
        "import os, subprocess, sys, pjrt_bridge as pb; pb.world_size();"
        f"subprocess.run(sys.argv[1:], env=os.environ | {own_place})"
    )
    child = "import sys; sys.modules['torch'] = None" + TRY_BARRIER
    done = run(sys.executable, "-c", parent, sys.executable, "-c", child, env=srun(0, [2]))
    assert words in done.stdout


def test_a_rank_goes_on_after_exec_though_its_fork_lives(tmp_path):
    (tmp_path / "first.py").write_text(
        "import os, sys, pjrt_bridge as pb\n"
        "pb.barrier()\n"
        "read, write = os.pipe()\n"
        "if os.fork() == 0:\n"
        "    os.close(write), os.read(read, 1), os._exit(0)\n"
        "os.set_inheritable(write, True)\n"
        "second = 'import pjrt_bridge as pb; print(pb.all_gather(pb.global_ordinal()))'\n"
        "os.execv(sys.executable, [sys.executable, '-c', second])\n"
    )
    assert run(COMMAND, "run", "-n", 2, tmp_path / "first.py").stdout.count("[0, 1]") == 2


def test_two_programs_of_one_rank_cannot_both_take_part():
    first = "import pjrt_bridge as pb; pb.barrier(); print(flush=True)\nwhile 1: print(' ' * 999)"
    shell = '"$0" -c "$1" 2>/dev/null | { read line; "$0" -c "$2"; }'
    done = run(
        COMMAND, "run", "-n", 2, "--exec", "sh", "-c", shell, sys.executable, first, TRY_BARRIER
    )
    assert done.stdout.count("another process that is still running") == 2


def test_a_rank_whose_value_would_not_pickle_does_not_shift_later_rounds():
    def work(rank):
        with pytest.raises(pb.FailedPreconditionError, match="would mix two steps"):
            for step in range(2):
                with contextlib.suppress(pb.InvalidArgumentError):
                    pb.all_gather(threading.Lock() if (rank, step) == (1, 0) else step)

    launch(work)


def test_a_receiver_on_a_line_of_its_own_does_not_get_the_next_broadcast(tmp_path):
    def work(rank):
        if rank == 0:
            with pytest.raises(pb.DeadlineExceededError):
                pb.broadcast("config", timeout=0.01)
            (tmp_path / "gave up").touch()
        await_file(tmp_path / "gave up")
        with pytest.raises(pb.FailedPreconditionError, match="would mix two steps"):
            if rank == 0:
                pb.broadcast("checkpoint")
            else:
                pb.broadcast()

    launch(work)

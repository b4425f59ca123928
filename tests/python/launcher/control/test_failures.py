"""A failure ends the launch, and the error names its cause."""

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

import pjrt_bridge as pb
from support.running import is_running, needs, run
from support.workers import announce, announced, await_file

FOREVER = 1000


def failure_of(spawn, act, **options):
    """The error when rank 1 of 3 calls `act` and the others wait."""
    with pytest.raises(pb.WorkerError) as caught:
        spawn(lambda rank: act() if rank == 1 else time.sleep(FOREVER), nprocs=3, **options)
    assert caught.value.rank == 1
    return caught.value


def test_an_exception_arrives_with_its_traceback(spawn):
    error = failure_of(spawn, lambda: {}["key"], grace_period=FOREVER)
    assert (error.code, error.exit_code, error.signal) == (pb.StatusCode.ABORTED, 1, None)
    assert repr(error.__cause__) == "KeyError('key')"
    assert '{}["key"]' in error.traceback
    assert "Rank 0 was stopped with SIGTERM\nRank 2 was stopped with SIGTERM" in str(error)
    assert not is_running(error.pid)
    copy = pickle.loads(pickle.dumps(error))
    assert (copy.rank, copy.traceback, str(copy)) == (1, error.traceback, str(error))


def test_a_live_process_pool_does_not_hold_a_failure_up(spawn):
    def fail():
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        raise ValueError(pool.submit(abs, -1).result(60))

    assert failure_of(spawn, fail, grace_period=FOREVER).exit_code == 1


def test_a_failing_thread_is_blamed_by_its_ordinal(spawn):
    with pytest.raises(pb.WorkerError) as caught:
        spawn(
            lambda rank: 1 / 0 if rank == 3 else time.sleep(FOREVER),
            devices=4,
            devices_per_process=2,
        )
    assert caught.value.rank == 3


def test_a_worker_that_ignores_sigterm_is_killed(spawn, tmp_path):
    def work(rank):
        if rank == 1:
            await_file(tmp_path / "stubborn")
            raise ValueError
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        announce(tmp_path / "stubborn")
        time.sleep(FOREVER)

    with pytest.raises(pb.WorkerError, match="Rank 0 was stopped with SIGKILL") as caught:
        spawn(work, nprocs=2, grace_period=0.2)
    assert caught.value.rank == 1
    assert not is_running(*announced(tmp_path / "stubborn"))


def test_a_peers_exception_on_sigterm_is_not_the_cause(spawn, tmp_path):
    def work(rank):
        if rank == 1:
            await_file(tmp_path / "ready")
            raise ConnectionError("the database is down")
        signal.signal(signal.SIGTERM, lambda *_: 1 / 0)
        announce(tmp_path / "ready")
        time.sleep(FOREVER)

    with pytest.raises(pb.WorkerError, match=r"^ABORTED: Rank 1 .*database"):
        spawn(work, nprocs=2)


@needs("torch")
@pytest.mark.slow
@pytest.mark.parametrize("ending", ["raises", "killed"])
def test_the_cause_is_named_though_its_peers_fail_first(program, ending):
    command = [*program("peers_fail_first.py"), ending]
    assert run(*command).stdout == "1 2\n"


def test_a_crash_names_its_signal_and_shows_the_stack(spawn):
    def read_null():
        ctypes.string_at(0)

    error = failure_of(spawn, read_null)
    assert (error.signal, error.exit_code) == (signal.SIGSEGV, None)
    assert all(words in str(error) for words in ("SIGSEGV", "in read_null", __file__))


def test_sigkill_hints_at_the_oom_killer(spawn):
    assert "out-of-memory" in failure_of(spawn, lambda: os.kill(os.getpid(), 9)).hint


@pytest.mark.parametrize(
    ("leave", "code"), [(os._exit, 0), (os._exit, 3), (sys.exit, 0), (sys.exit, 4)]
)
def test_leaving_without_a_result_is_a_failure(spawn, leave, code):
    assert failure_of(spawn, lambda: leave(code)).exit_code == code


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def test_an_exception_travels_whatever_its_class_takes(spawn):
    def throw():
        raise NeedsTwo("this", "that")

    assert repr(failure_of(spawn, throw).__cause__) == "NeedsTwo('this and that')"


def test_an_exception_that_cannot_travel_keeps_its_text(spawn):
    def throw():
        raise ValueError("this and that", threading.Lock())

    error = failure_of(spawn, throw)
    assert error.__cause__ is None
    assert all(words in error.traceback for words in ("this and that", "in throw"))


@pytest.mark.slow
def test_a_timeout_shows_every_stack_even_in_native_code(script):
    command = script("""
        import ctypes
        def in_python():
            time.sleep(1000)
        def in_native_code_with_the_gil():
            mutex = ctypes.create_string_buffer(64)
            for _ in range(2):
                ctypes.PyDLL(None).pthread_mutex_lock(mutex)
        if __name__ == "__main__":
            try:
                spawn(lambda rank: [in_python, in_native_code_with_the_gil][rank](), nprocs=2, timeout=4)
            except TimeoutError as error:
                print(error)
    """)
    _, first, second = run(*command).stdout.split("Rank ")
    assert ("in in_python" in first, "in in_native_code_with_the_gil" in second) == (True, True)


def test_a_worker_that_dies_while_starting_blocks_nothing(script):
    command = script("""
        if __name__ == "__main__":
            try:
                spawn(print, [bytes(200_000_000)], 2)
            except pb.WorkerError as error:
                print(error.exit_code)
        else:
            os._exit(7)
    """)
    assert run(*command).stdout == "7\n"


def test_an_interpreter_that_cannot_start_is_an_error(spawn):
    with pytest.raises(pb.UnavailableError, match="Cannot start"):
        spawn(abs, env={"PYTHONHOME": "/nowhere"})

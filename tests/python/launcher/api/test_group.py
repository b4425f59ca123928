"""Workers that last."""

import concurrent.futures
import contextlib
import gc
import importlib
import inspect
import itertools
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import pjrt_bridge as pb
from support.running import (
    DEADLINE,
    IN_A_JOIN,
    answer_of,
    background,
    is_running,
    run,
    wait_until,
    write,
)
from support.workers import announced, await_file


@pytest.fixture
def group():
    with pb.Group(2) as group:
        yield group


def count(rank, step=1):
    pb.state()["count"] = pb.state().get("count", 0) + step
    return pb.state()["count"]


def fail_on(rank, culprit, wait):
    return 1 / 0 if rank == culprit else wait()


def sleep(*_):
    time.sleep(1000)


def spin():
    while True:
        pass


def test_state_lasts_and_each_replica_has_its_own(preload):
    with pb.Group(2, devices_per_process=2, preload=preload) as group:
        pids = group.pids()
        assert group.run(lambda rank: os.getpid()) == [pids[0], pids[0], pids[1], pids[1]]
        assert group.run(count, ranks=[3, 1]) == [1, 1]
        assert group.run(count, [10]) == [10, 11, 10, 11]
        assert group.run(lambda rank: pb.all_gather(rank)) == [[0, 1, 2, 3]] * 4
    assert not any(map(is_running, pids))
    with pytest.raises(pb.FailedPreconditionError, match="closed"):
        group.run(count)
    group.close()


def test_it_takes_the_options_of_spawn():
    spawns, groups = ({*inspect.signature(each).parameters} for each in (pb.spawn, pb.Group))
    assert spawns - groups == {"fn", "args", "timeout", "max_restarts"}


def test_values_travel_as_for_spawn(group):
    array, queue = np.arange(1 << 18), multiprocessing.get_context("spawn").Queue()
    assert [each.sum() for each in group.run(lambda rank, x: x * rank, [array])] == [0, array.sum()]
    assert group.run(lambda rank, text: text * 2, ["x" * 100_000]) == ["x" * 200_000] * 2
    group.run(lambda rank, queue: queue.put(rank), [queue])
    assert {queue.get(timeout=60), queue.get(timeout=60)} == {0, 1}
    with pytest.raises(pb.InvalidArgumentError, match=r"args\[0\]"):
        group.run(count, [threading.Lock()])
    with pytest.raises(pb.WorkerError, match="Cannot pickle the result"):
        group.run(lambda rank: threading.Lock())
    assert group.run(count) == [1, 1]


def test_ranks_as_people_type_them(group):
    for ranks in (1, [1], " 1, ", "[1]", np.array([1]), range(1, 2), "1-1"):
        assert group.run(lambda rank: rank, ranks=ranks) == [1]
    for ranks in (2, -1, [], [0, 0], "one", "1-0", 0.0, True, itertools.count()):
        with pytest.raises(pb.InvalidArgumentError, match="from 0 to 1"):
            group.run(count, ranks=ranks)


def test_calls_run_in_order_from_any_thread(group, tmp_path):
    first = group.submit(lambda rank: await_file(tmp_path / "go"))
    futures = [group.submit(count) for _ in range(5)]
    assert futures.pop(2).cancel()
    nested = concurrent.futures.Future()
    futures[-1].add_done_callback(lambda _: nested.set_result(group.run(count)))
    (tmp_path / "go").touch()
    assert first.result(60) == [None, None]
    assert [each.result(60)[0] for each in (*futures, nested)] == [1, 2, 3, 4, 5]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        counts = [*threads.map(lambda _: group.run(count), range(400), timeout=60)]
    assert sorted(counts) == [[n, n] for n in range(6, 406)]


@pytest.mark.parametrize("wait", [sleep, spin, pb.barrier])
@pytest.mark.slow
def test_an_exception_costs_one_call(group, wait):
    group.run(count)
    with pytest.raises(pb.WorkerError, match="Rank 0 was interrupted") as caught:
        group.run(fail_on, [1, wait], timeout=60)
    assert (caught.value.rank, type(caught.value.__cause__)) == (1, ZeroDivisionError)
    assert group.run(lambda rank: pb.all_gather(count(rank))) == [[2, 2]] * 2


@pytest.mark.parametrize("wait", [spin, pb.barrier])
@pytest.mark.slow
def test_replicas_on_threads_come_back_too(wait):
    with pb.Group(1, devices_per_process=3) as group:
        with pytest.raises(pb.WorkerError, match="ZeroDivisionError"):
            group.run(fail_on, [1, wait], timeout=60)
        assert group.run(lambda rank: pb.all_gather(rank)) == [[0, 1, 2]] * 3


def test_an_exit_is_an_exception_and_a_fork_is_no_worker(group):
    with pytest.raises(pb.WorkerError, match="SystemExit: 3"):
        group.run(lambda rank: sys.exit(3))
    assert all(group.run(lambda rank: (child := os.fork()) and os.waitpid(child, 0) == (child, 0)))
    assert group.run(count) == [1, 1]


@pytest.mark.slow
def test_a_timeout_shows_where_each_rank_was(group):
    with pytest.raises(
        pb.DeadlineExceededError, match=r"(?s)Rank 0 .* finished.*Rank 1 was .* in sleep"
    ):
        group.run(lambda rank: rank and sleep(), timeout=1)
    assert group.run(count) == [1, 1]
    assert re.fullmatch(r"Ranks 0, 1:\nThread.*\n  Between calls", group.stacks())


def test_an_exchange_does_not_wait_for_a_rank_that_is_not_in_the_call(group):
    for options in ({"ranks": 0}, {}):
        with pytest.raises(pb.WorkerError, match="rank 1 has returned"):
            group.run(lambda rank: rank or pb.barrier(), timeout=60, **options)
    group.run(lambda rank: time.sleep(0.2 * rank))
    assert group.run(lambda rank: time.sleep(0.2 * (1 - rank)) or pb.broadcast(7)) == [7, 7]


@pytest.mark.parametrize("how", ["run", "submit"])
def test_ctrl_c_is_raised_in_the_call_and_keeps_the_workers(group, tmp_path, how):
    def work(rank, caller):
        try:
            pb.barrier()
            rank and os.kill(caller, signal.SIGINT)
            sleep()
        except KeyboardInterrupt:
            count(rank)

    with pytest.raises(KeyboardInterrupt):
        getattr(group, how)(lambda *args: time.sleep(0.1) or work(*args), [os.getpid()]).result(60)
    assert group.run(count, timeout=60) == [2, 2]


@pytest.mark.slow
def test_interrupts_at_any_moment_never_mix_calls():
    assert answer_of("groups/interrupted.py") == "consistent"


def test_the_import_of_a_library_is_not_cut_in_half(tmp_path, monkeypatch):
    write(tmp_path / "site-packages/slow_library.py", "import time; time.sleep(1); READY = 1")
    with pb.Group(2) as group:
        monkeypatch.syspath_prepend(tmp_path / "site-packages")
        with pytest.raises(pb.WorkerError):
            group.run(fail_on, [1, lambda: __import__("slow_library") and sleep()])
        assert group.run(lambda rank: sys.modules["slow_library"].READY, ranks=0) == [1]


def test_a_death_ends_the_group_and_later_calls_say_why(group):
    pids = group.pids()
    dying = group.submit(lambda rank: os.kill(os.getpid(), signal.SIGKILL) if rank else sleep())
    assert dying.exception(60).signal == signal.SIGKILL
    with pytest.raises(pb.FailedPreconditionError, match=r"has ended\. Rank 1 .* SIGKILL"):
        group.run(count)
    assert not any(map(is_running, pids))


def test_a_death_that_no_call_has_seen_is_raised_by_close():
    group = pb.Group(2)
    os.kill(group.pids()[1], signal.SIGKILL)
    wait_until(lambda: not is_running(group.pids()[0]))
    with pytest.raises(pb.WorkerError, match="SIGKILL"):
        group.close()


@pytest.mark.slow
def test_a_rank_that_does_not_come_back_ends_the_group():
    def stubborn():
        while True:
            with contextlib.suppress(BaseException):
                sleep()

    with pb.Group(2, grace_period=0.5) as group:
        with pytest.raises(pb.WorkerError, match=r"(?s)ZeroDivision.*Rank 0 did not come back"):
            group.run(lambda rank: pb.barrier() or fail_on(rank, 1, stubborn))
        assert not any(map(is_running, group.pids()))
        with pytest.raises(pb.FailedPreconditionError, match="Rank 0 did not come back"):
            group.run(count)


def test_dropping_a_group_ends_it_after_its_calls():
    group = pb.Group(2)
    pids, future = group.pids(), group.submit(lambda rank: time.sleep(0.2) or rank)
    del group
    gc.collect()
    assert future.result(60) == [0, 1]
    wait_until(lambda: not any(map(is_running, pids)))


def test_output_reaches_the_stream_of_its_call(script):
    done = run(
        *script("""
        import contextlib, io
        if __name__ == "__main__":
            with pb.Group(2) as group:
                group.run(lambda rank: print("direct"), ranks=0)
                for word in "ab":
                    with contextlib.redirect_stdout(io.StringIO()) as caught:
                        group.run(lambda rank: print(word, end=""), ranks=1)
                    print(repr(caught.getvalue()), flush=True)
                group.run(lambda rank: print("direct again"), ranks=1)
    """)
    )
    assert done.stdout.splitlines() == ["direct", "'a'", "'b'", "direct again"]


def test_tags_and_logs(tmp_path, capsys):
    with pb.Group(2, tag_output=True, log_dir=tmp_path) as group:
        group.run(lambda rank: print("hello"), ranks=1)
        assert capsys.readouterr().out == "[rank 1] hello\n"
        assert (tmp_path / "rank-1.log").read_text() == "hello\n"


def test_workers_follow_the_path_and_reloads(group, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    write(tmp_path / "edited_module.py", "def work(rank): return 1")
    module = importlib.import_module("edited_module")
    assert group.run(module.work) == [1, 1]
    write(tmp_path / "edited_module.py", "def work(rank): return 222")
    assert group.run(module.work) == [1, 1]
    importlib.reload(module)
    assert group.run(module.work) == [222, 222]
    write(tmp_path / "edited_helper.py", "VALUE = 3")
    write(
        tmp_path / "edited_module.py",
        "from edited_helper import VALUE\ndef work(rank): return VALUE",
    )
    del sys.modules["edited_module"]
    module = importlib.import_module("edited_module")
    assert group.run(module.work) == [3, 3]
    write(tmp_path / "edited_helper.py", "VALUE = 44")
    for name in ("edited_helper", "edited_module"):
        importlib.reload(sys.modules[name])
    assert group.run(module.work) == [44, 44]
    del sys.modules["edited_module"], sys.modules["edited_helper"]


def test_each_call_has_its_own_tests_warning_filters(group):
    for action, expected in (
        ("error", pytest.raises(pb.WorkerError)),
        ("ignore", contextlib.nullcontext()),
    ):
        with warnings.catch_warnings(), expected:
            warnings.simplefilter(action)
            group.run(lambda rank: warnings.warn("old", stacklevel=1))


def test_a_global_model_that_starts_again_is_warned_of(group):
    class Model:
        def load_state_dict(self):
            pass

    namespace = {"model": Model()}
    exec("def train(rank): model.steps = 1", namespace)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        group.run(namespace["train"])
        with pytest.raises(RuntimeWarning, match=r"global model.*state\(\)"):
            group.run(namespace["train"])


@pytest.mark.parametrize("ending", ["pass", "1 / 0"])
def test_the_programs_end_closes_it(script, tmp_path, ending):
    command = script(f"""
        def keep(rank):
            pb.state()["file"] = open(HERE / str(rank), "w")
            pb.state()["file"].write(str(os.getpid()))
        if __name__ == "__main__":
            group = pb.Group(2)
            group.run(keep)
            group.submit(lambda rank: time.sleep(0.1 if {ending == "pass"} else 1000))
            {ending}
    """)
    run(*command, status=int(ending != "pass"))
    assert not any(is_running(int((tmp_path / name).read_text())) for name in "01")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_caller_leaves_no_idle_worker(script, tmp_path, number):
    command = script("""
        if __name__ == "__main__":
            group = pb.Group(2)
            group.run(lambda rank: signal.signal(signal.SIGTERM, lambda *_: None) and None)
            announce(HERE / "pids", *group.pids())
            time.sleep(1000)
    """)
    with background(*command) as caller:
        pids = announced(tmp_path / "pids")
        caller.send_signal(number)
        assert caller.wait(DEADLINE) == -number
        wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.slow
def test_breakpoint_pauses_the_timeout(script):
    pexpect = pytest.importorskip("pexpect")
    python, job = script("""
        def work(rank):
            breakpoint()
            return rank
        if __name__ == "__main__":
            with pb.Group(2) as group:
                group.run(lambda rank: __import__("pdb") and None)
                print(group.run(work, ranks=1, timeout=1))
    """)
    with pexpect.spawn(python, [str(job)], timeout=DEADLINE) as terminal:
        terminal.expect_exact("(Pdb rank 1)")
        time.sleep(1.3)
        terminal.sendline("c")
        terminal.expect_exact("[1]")


def test_in_a_join_it_says_why_not():
    done = run(
        sys.executable, "-c", "import pjrt_bridge as pb; pb.Group()", env=IN_A_JOIN, status=1
    )
    assert "Cannot make a Group: another launcher" in done.stderr


@pytest.mark.slow
def test_many_calls_leave_no_growth_and_an_idle_group_never_wakes():
    growth, wakings = answer_of("groups/many_calls.py", 20_000)
    assert (growth["descriptors"], growth["threads"], wakings) == (0, 0, 0)
    assert growth["objects"] < 500


def test_a_traceback_keeps_the_users_frames_in_a_join(tmp_path):
    code = "import pjrt_bridge as pb\ndef train(rank): pb.resolve('cpu', 0)\npb.spawn(train)"
    assert "in train" in run(sys.executable, "-c", code, env=IN_A_JOIN, status=1).stderr


@pytest.mark.parametrize(("collecting", "status"), [("pass", 1), ("future.exception()", 0)])
def test_a_future_whose_failure_nobody_collects_fails_the_program(script, collecting, status):
    command = script(f"""
        if __name__ == "__main__":
            with pb.Group(2) as group:
                future = group.submit(lambda rank: 1 / 0)
            {collecting}
    """)
    assert ("ZeroDivisionError" in run(*command, status=status).stderr) == bool(status)


@pytest.mark.slow
def test_a_call_that_races_with_close_runs_or_is_refused():
    for _ in range(5):
        group, futures = pb.Group(1), []
        threading.Timer(0.01, group.close).start()
        with pytest.raises(pb.FailedPreconditionError, match="closed"):
            while True:
                futures.append(group.submit(count))
                time.sleep(0)
        assert [each.result(60) for each in futures] == [[n + 1] for n in range(len(futures))]


def test_a_rank_that_gets_its_own_sigint_is_the_cause(group):
    def work(rank):
        if rank == 0:
            raise RuntimeError("Connection closed by peer")
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(pb.WorkerError, match=r"Rank 1 .* raised KeyboardInterrupt"):
        group.run(work)


def test_a_call_from_another_directory_is_warned_once(tmp_path, monkeypatch):
    with pb.Group(1) as group:
        first = os.getcwd()
        monkeypatch.chdir(tmp_path)
        with pytest.warns(RuntimeWarning, match="working directory has changed") as caught:
            assert [group.run(lambda rank: os.getcwd()) for _ in range(2)] == [[first]] * 2
    assert len(caught) == 1

"""A pool of devices."""

import argparse
import collections
import concurrent.futures
import dataclasses
import gc
import os
import signal
import sys
import threading
import time
import tracemalloc
import weakref

import psutil
import pytest

import pjrt_bridge as pb
from support.running import DEADLINE, background, is_running, needs, run, wait_until
from support.workers import announce, announced, await_file


class PrunedError(Exception):
    def __init__(self, what, step):
        super().__init__(f"{what} {step}")
        self.step = step


def mask(*_):
    return os.environ.get("CUDA_VISIBLE_DEVICES")


def hold(path):
    announce(path)
    await_file(path.with_suffix(".go"))
    return mask()


def test_it_is_an_executor_whose_trials_each_have_a_process(preload):
    with pb.DevicePool(devices=2, preload=preload) as pool:
        assert isinstance(pool, concurrent.futures.Executor)
        assert [*pool.map(pow, [2, 3], [3, 2], timeout=60)] == [8, 9]
        assert pool.submit(dict, fn=1, self=2).result(60) == {"fn": 1, "self": 2}
        assert len({pool.submit(os.getpid).result(60) for _ in range(3)}) == 3
        assert pool.spawn(lambda rank, x: pb.all_gather(rank + x), [1]).result(60) == [[1, 2]] * 2
    with pytest.raises(RuntimeError, match="shut down"):
        pool.submit(print)


@dataclasses.dataclass
class Config:
    rates: list[int]


@pytest.mark.slow
def test_a_config_that_is_changed_in_a_loop_reaches_each_trial_as_it_was_submitted():
    def read(*args, flags):
        table, config = args
        return table["rate"], config.rates, flags.rate, table["self"] is table

    table, config, flags, futures = {}, Config([0]), argparse.Namespace(), []
    table["self"] = table
    with pb.DevicePool() as pool:
        for rate in range(3):
            table["rate"] = config.rates[0] = flags.rate = rate
            futures.append(pool.submit(read, table, config, flags=flags))
        last = pool.spawn(lambda rank, config: config.rates, [config], 1)
        config.rates.clear()
    assert [each.result() for each in futures] == [(n, [n], n, True) for n in range(3)]
    assert last.result() == [[2]]


class Plain:
    pass


class Scratch:
    """Its directory lasts as long as it does, so the pool must hold it and not a copy."""

    def __init__(self, name):
        os.mkdir(name)
        self.name = name
        weakref.finalize(self, os.rmdir, name)


@pytest.mark.slow
@needs("omegaconf")
def test_so_do_plain_objects_hydras_config_and_the_environment(monkeypatch, tmp_path):
    from omegaconf import OmegaConf

    def read(ordered, hydras, directory, plain):
        rates = plain.rate, ordered["rate"], hydras.optimizer.rate, int(os.environ["RATE"])
        return rates, os.path.isdir(directory.name)

    plain, ordered, hydras = Plain(), collections.OrderedDict(), OmegaConf.create({"optimizer": {}})
    futures = []
    with pb.DevicePool() as pool:
        for rate in range(3):
            plain.rate = ordered["rate"] = hydras.optimizer.rate = rate
            monkeypatch.setenv("RATE", str(rate))
            futures.append(
                pool.submit(read, ordered, hydras, Scratch(tmp_path / str(rate)), plain=plain)
            )
    assert [each.result() for each in futures] == [((n,) * 4, True) for n in range(3)]


def test_a_plain_object_that_is_left_unchanged_stays_one_object():
    nodes = [Plain() for _ in range(300)]
    with pb.DevicePool() as pool:
        found = pool.submit(list.index, nodes, nodes[7])
    assert found.result() == 7


def test_each_trial_sees_only_its_own_devices(host, tmp_path):
    host.gpus(4)
    with pb.DevicePool(devices=[3, 1]) as pool:
        held = [pool.submit(hold, tmp_path / name) for name in "ab"]
        announced(tmp_path / "a", tmp_path / "b")
        waiting = pool.submit(mask)
        (tmp_path / "b.go").touch()
        assert waiting.result(60) == held[1].result(60) == "1"
        (tmp_path / "a.go").touch()
        assert held[0].result(60) == "3"


def test_a_failure_costs_only_its_own_future():
    def fail():
        raise PrunedError("at step", 3)

    with pb.DevicePool(devices=2, timeout=2) as pool:
        raised, killed, exited, unpicklable = futures = [
            pool.submit(fail),
            pool.submit(lambda: os.kill(os.getpid(), signal.SIGKILL)),
            pool.submit(lambda: exit(3)),
            pool.submit(print, threading.Lock()),
        ]
        assert pool.submit(abs, -1).result(60) == 1
        assert not concurrent.futures.wait(futures, 60).not_done
    assert (type(raised.exception()), str(raised.exception())) == (PrunedError, "at step 3")
    assert raised.exception().step == 3
    assert "in fail" in str(raised.exception().__cause__)
    assert (killed.exception().signal, exited.exception().exit_code) == (signal.SIGKILL, 3)
    assert isinstance(unpicklable.exception(), pb.InvalidArgumentError)


def test_a_trial_of_several_devices_is_not_overtaken(tmp_path):
    with pb.DevicePool(devices=2) as pool:
        pool.submit(hold, tmp_path / "a")
        wide, later = pool.spawn(lambda rank: time.monotonic()), pool.submit(time.monotonic)
        announced(tmp_path / "a")
        assert not concurrent.futures.wait([later], 0.3).done
        (tmp_path / "a.go").touch()
        assert max(wide.result(60)) < later.result(60)
        with pytest.raises(pb.InvalidArgumentError, match=r"3 cpu devices can never run.*has 2"):
            pool.spawn(print, nprocs=3)


def test_on_tpu_a_trial_gets_chips_that_form_a_group(host, tmp_path):
    host.tpus("v5e", 8)
    chips = lambda *_: os.environ["TPU_VISIBLE_CHIPS"]  # noqa: E731
    with pb.DevicePool() as pool:
        pool.submit(hold, tmp_path / "a")
        assert pool.spawn(chips, nprocs=4).result(60) == [*"4567"]
        with pytest.raises(pb.InvalidArgumentError, match="forms a group"):
            pool.spawn(chips, nprocs=3)
        (tmp_path / "a.go").touch()


def test_trials_share_out_the_cores():
    cores = len(pb.resolve("cpu", "all").devices)
    threads = lambda: os.environ["OMP_NUM_THREADS"]  # noqa: E731
    for options, expected in [
        ({"devices": 1}, cores),
        ({"devices": cores}, 1),
        ({"devices": 2, "env": {"OMP_NUM_THREADS": "7"}}, 7),
    ]:
        with pb.DevicePool(**options) as pool:
            assert pool.submit(threads).result(60) == str(expected)


@pytest.mark.slow
def test_ten_thousand_waiting_trials_are_light_and_can_be_cancelled(tmp_path):
    pool = pb.DevicePool(devices=1)
    first = pool.submit(hold, tmp_path / "a")
    announced(tmp_path / "a")
    descriptors = psutil.Process().num_fds()
    tracemalloc.start()
    futures = [pool.submit(abs, number) for number in range(10_000)]
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert psutil.Process().num_fds() <= descriptors
    assert size < 10_000 * 3000
    assert futures[5].cancel()
    pool.shutdown(wait=False, cancel_futures=True)
    assert not concurrent.futures.wait(futures, 60).not_done
    (tmp_path / "a.go").touch()
    pool.shutdown()
    assert first.done() and all(each.cancelled() for each in futures)


def test_a_finished_trial_is_not_kept():
    class Large:
        pass

    with pb.DevicePool() as pool:
        argument = Large()
        gone = weakref.ref(argument), weakref.ref(pool.submit(lambda x: x, argument).result(60))
        del argument
        wait_until(lambda: gc.collect() >= 0 and not any(each() for each in gone))


def test_each_trial_has_its_own_tag_and_logs(tmp_path, capsys):
    with pb.DevicePool(tag_output=True, log_dir=tmp_path) as pool:
        [*pool.map(print, "ab", timeout=60)]
    assert capsys.readouterr().out == "[trial 0] a\n[trial 1] b\n"
    assert (tmp_path / "trial-1/rank-0.log").read_text() == "b\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(
    "waiting", ["with pool: pass", "with pool: futures[0].result()", "futures[0].result()"]
)
@pytest.mark.slow
def test_a_signal_leaves_nothing(tmp_path, number, waiting):
    code = f"""
import pathlib, time, pjrt_bridge as pb
from support.workers import announce
pool = pb.DevicePool(devices=2)
futures = [pool.submit(lambda n: announce(pathlib.Path(str(n))) or time.sleep(1000), n) for n in range(1000)]
{waiting}"""
    with background(sys.executable, "-c", code, cwd=tmp_path) as caller:
        pids = announced(tmp_path / "0", tmp_path / "1")
        caller.send_signal(number)
        assert caller.wait(DEADLINE) == -number
        wait_until(lambda: not any(map(is_running, pids)))
    assert not (tmp_path / "2").exists()


def test_the_program_waits_for_its_trials_which_still_import_the_script(script):
    done = run(
        *script("""
        SEEN = __name__
        def work(): print(SEEN)
        if __name__ == "__main__":
            pool = pb.DevicePool()
            [pool.submit(work) for _ in range(3)]
    """)
    )
    assert done.stdout.split() == ["__mp_main__"] * 3

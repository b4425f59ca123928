"""The process's one client: init, plugins, replication devices and forks."""

import inspect
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pjrt_bridge as pb
from support.running import PROGRAMS, answer, answer_of, python, run, wait_until, write


def test_racing_threads_get_one_client():
    barrier = threading.Barrier(32)

    def race(_):
        barrier.wait(60)
        return pb.init("cpu", 2)

    with ThreadPoolExecutor(32) as pool:
        clients = list(pool.map(race, range(32), timeout=60))
    assert all(client is clients[0] for client in clients)
    assert pb.devices() == clients[0].devices()


def test_a_failed_init_can_be_tried_again(fake_plugin, setenv):
    setenv(FAKE_PLUGIN_FAULT="client")
    with pytest.raises(pb.Error, match="the fake is full") as caught:
        pb.init(plugin=fake_plugin)
    assert caught.value.code == pb.StatusCode.RESOURCE_EXHAUSTED
    assert not pb.is_initialized()
    assert pb.init().platform == "cpu"


@pytest.mark.parametrize(
    "second",
    [{"devices": 3}, {"devices": [1, 0]}, {"accelerator": "tpu"}, {"plugin": "/x.so"},
     {"options": {"a": 1}}, {"distributed": True}],
)  # fmt: skip
def test_a_different_second_init_names_the_first(second):
    client, line = pb.init("cpu", 2), inspect.currentframe().f_lineno
    with pytest.raises(pb.FailedPreconditionError, match=f"{__file__}:{line}"):
        pb.init(**second)
    assert pb.init(" CPU", "0,1") is pb.init() is client


def test_devices_come_in_the_order_asked():
    assert [device.id for device in pb.init("cpu", [2, 0]).devices()] == [2, 0]
    assert pb.device().id == 2


def test_shutdown_allows_another_client():
    pb.init("cpu", 2)
    pb.shutdown()
    pb.shutdown()
    assert not pb.is_initialized()
    assert len(pb.init("cpu", 3).devices()) == 3


def test_options_keep_their_types(fake_plugin):
    options = {"text": "é", "int": 2**40, "list": [1, 2], "float": 0.5, "bool": True}
    device = pb.init(plugin=fake_plugin, options=options).devices()[0]
    sent = {name: device.attributes[name] for name in options}
    assert (sent, [*map(type, sent.values())]) == (options, [*map(type, options.values())])
    assert (device.platform, device.kind) == ("fake", "Fake")
    assert device.memory_stats() == {"bytes_in_use": 7, "bytes_limit": 9}


@pytest.mark.parametrize(
    "options",
    [{"cpu_device_count": -1}, {"cpu_device_count": "2"}, {"a": None}, {"a": 2**70}, {1: 1}, [1]],
)
def test_bad_options_are_refused(options):
    with pytest.raises(pb.InvalidArgumentError):
        pb.init("cpu", options=options)


def test_the_gil_is_free_while_the_plugin_works(fake_plugin, setenv, tmp_path):
    setenv(FAKE_PLUGIN_FAULT="gate", FAKE_PLUGIN_GATE=tmp_path / "gate")
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(pb.init, plugin=fake_plugin)
        wait_until((tmp_path / "gate.waiting").exists)
        counted = pb.world_size(), pb.is_initialized()
        (tmp_path / "gate").touch()
        assert (counted, pending.result(60).platform) == ((1, False), "fake")


def test_cpu_init_is_silent_and_exit_with_a_live_client_is_clean():
    done = python("client = pb.init('cpu', 4); buffer = client.put([1.0]); device = pb.device()")
    assert (done.stdout, done.stderr) == ("", "")


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("missing", "NOT_FOUND", "no PJRT plugin file"),
        ("text", "FAILED_PRECONDITION", "not a library"),
        ("dependency", "FAILED_PRECONDITION", "needs libgone.so"),
        ("symbol", "FAILED_PRECONDITION", "no GetPjrtApi"),
        ("major", "FAILED_PRECONDITION", "version 1."),
        ("throw", "INTERNAL", "PJRT_Client_Create threw: the fake is upset"),
        ("old", "FAILED_PRECONDITION", "version 0.40"),
        ("short", "FAILED_PRECONDITION", "too short"),
        ("initialize", "INTERNAL", "the fake is cold"),
        ("client", "RESOURCE_EXHAUSTED", "the fake is full"),
    ],
)
def test_each_bad_plugin_has_its_own_error_and_the_process_goes_on(
    fake_plugin, tmp_path, fault, code, words
):
    plugin = tmp_path / "plugin.so"
    compile_empty = ["c++", "-shared", write(tmp_path / "empty.cc", ""), "-o"]
    if fault == "text":
        plugin.write_text("not a library\n" * 20)
    elif fault == "symbol":
        run(*compile_empty, plugin)
    elif fault == "dependency":
        run(*compile_empty, tmp_path / "libgone.so")
        run(*compile_empty, plugin, "-Wl,--no-as-needed", f"-L{tmp_path}", "-lgone")
    elif fault != "missing":
        plugin = fake_plugin
    script = """
        try:
            pb.init(plugin=sys.argv[1])
        except pb.Error as error:
            print((error.code.name, error.message, pb.device().platform))
    """
    found_code, message, platform = answer(script, plugin, env={"FAKE_PLUGIN_FAULT": fault})
    assert (found_code, platform) == (code, "cpu")
    assert words in message


def test_exit_is_clean_while_a_daemon_thread_uses_the_client():
    done = python("""
        import itertools, threading, time
        pb.init().put([1.0])
        work = (pb.init().put([1.0]).numpy() for _ in itertools.count())
        threading.Thread(target=lambda: all(work), daemon=True).start()
        time.sleep(0.1)
    """)
    assert done.stderr == ""


def test_a_variable_names_the_plugin(fake_plugin, setenv):
    setenv(PJRT_BRIDGE_CPU_PLUGIN="/gone.so")
    assert "PJRT_BRIDGE_CPU_PLUGIN" in pb.discover()["cpu"].problem
    setenv(PJRT_BRIDGE_CPU_PLUGIN=f" {fake_plugin}\n")
    assert pb.discover()["cpu"].plugin == pb.init().plugin == fake_plugin


def test_replication_devices_are_never_stale():
    def counts():
        return pb.world_size(), pb.replication_device_count(), pb.replication_devices()

    assert counts() == (1, 0, [])
    assert (pb.global_ordinal(), pb.local_ordinal(), pb.is_master()) == (0, 0, True)
    assert not pb.is_initialized()
    devices = pb.init("cpu", 4).devices()
    pb.set_replication_devices([devices[3], " cpu:1"])
    assert counts() == (2, 2, ["CPU:3", "CPU:1"])
    assert pb.device() == devices[3]
    pb.set_replication_devices([])
    assert counts() == (1, 0, [])
    pb.set_replication_devices(devices)
    assert pb.world_size() == 4
    pb.shutdown()
    assert counts() == (1, 0, [])


@pytest.mark.parametrize("names", [["CPU:2"], ["TPU:0"], ["CPU:0", "cpu:0"], ["0"], [0]])
def test_unknown_or_repeated_replication_devices_change_nothing(names):
    pb.init("cpu", 2)
    pb.set_replication_devices(["CPU:1"])
    with pytest.raises(pb.InvalidArgumentError):
        pb.set_replication_devices(names)
    assert pb.replication_devices() == ["CPU:1"]


@pytest.mark.parametrize("fork", ["python", "c"])
def test_a_forked_child_is_refused_counts_and_exits_cleanly(fork):
    done = run(sys.executable, PROGRAMS / "forks/child_with_a_client.py", fork)
    assert done.stdout == "0 1.0\n", done.stderr


def test_a_fork_during_init_does_not_wait_for_the_lock(fake_plugin, tmp_path):
    env = {"FAKE_PLUGIN_FAULT": "gate", "FAKE_PLUGIN_GATE": str(tmp_path / "gate")}
    assert answer_of("forks/during_init.py", fake_plugin, env=env) == ("FAILED_PRECONDITION", 1)


def test_a_child_forked_before_any_plugin_makes_its_own_client():
    code = """
        pb.discover(), pb.world_size(), pb.shutdown()
        try:
            pb.init(plugin="/gone.so")
        except pb.NotFoundError:
            pass
        if os.fork() == 0:
            print(len(pb.init("cpu", 3).devices()))
        else:
            os.wait()
    """
    assert answer(code) == 3

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pjrt_bridge as pb
from support.running import answer

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
spaces = st.text(" \t\n", max_size=2)
index_lists = st.lists(st.integers(0, 1023), min_size=1, max_size=12, unique=True)


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        ("auto", (0, 1, 2, 3)), (" AUTO\n", (0, 1, 2, 3)), (-1, (0, 1, 2, 3)), ("-1", (0, 1, 2, 3)),
        ("All", (0, 1, 2, 3)), (2, (0, 1)), (" 2\n", (0, 1)), (np.int64(2), (0, 1)),
        ([2, 0], (2, 0)), ("2, 0", (2, 0)), ("[2, 0]", (2, 0)), ("1,", (1,)), ((3,), (3,)),
        (["3"], (3,)), (range(1, 3), (1, 2)), (np.array([3, 1]), (3, 1)), (["cuda:1"], (1,)),
        ("CUDA:0, gpu:3,\n", (0, 3)),
    ],
)  # fmt: skip
def test_forms_of_devices(host, devices, expected):
    host.gpus(4)
    assert pb.resolve(devices=devices) == pb.Selection("cuda", expected, len(expected), 1)


@pytest.mark.parametrize(
    "devices",
    [0, "0", [], "", ",", True, [True], None, 1.5, [0, 0], "1,,2", "two", -2, [-1], "0-3", 1025,
     [1024], 10**30, range(10**12), "npu:0", ":1", "cuda:0,tpu:1", b"1", {1}, "1\0", "\udcff"],
)  # fmt: skip
def test_malformed_devices_are_refused_with_a_hint(devices):
    with pytest.raises(pb.InvalidArgumentError) as caught:
        pb.resolve("cpu", devices)
    assert caught.value.hint


def test_zero_offers_the_list():
    with pytest.raises(ValueError, match=r"\[0\]"):
        pb.resolve("cpu", 0)


@seeded
@given(index_lists, spaces, spaces, st.sampled_from(["", "cpu:", "CPU:", "Cpu :"]))
def test_typed_lists_equal_clean_ones(indices, before, after, prefix):
    text = "".join(f"{before}{prefix}{index}{after}," for index in indices) + after
    assert pb.resolve("cpu", text) == pb.resolve("cpu", indices)
    assert pb.resolve("cpu", indices).devices == tuple(indices)


@seeded
@given(st.integers(1, 1024), spaces)
def test_a_count_is_the_first_so_many(count, space):
    assert pb.resolve("cpu", f"{space}{count}{space}").devices == tuple(range(count))


@seeded
@given(index_lists, st.data())
def test_any_repeat_is_refused(indices, data):
    with pytest.raises(pb.InvalidArgumentError, match="repeated"):
        pb.resolve("cpu", [*indices, data.draw(st.sampled_from(indices))])


def test_an_argument_beats_the_variable_which_beats_detection(host, setenv):
    assert pb.resolve().accelerator == "cpu"
    host.gpus(1)
    assert pb.resolve().accelerator == "cuda"
    host.tpus("v4", 4)
    assert pb.resolve().accelerator == "tpu"
    setenv(PJRT_DEVICE=" gpu\n")
    assert (pb.resolve().accelerator, pb.device_type()) == ("cuda", "CUDA")
    assert pb.resolve(" Cpu ").accelerator == "cpu"
    assert pb.resolve(devices=["tpu:0"]).accelerator == "tpu"


def test_naming_an_accelerator_needs_no_hardware(host, setenv):
    setenv(PJRT_DEVICE="TPU")
    assert pb.device_type() == "TPU"
    with pytest.raises(pb.NotFoundError, match="PJRT_DEVICE"):
        pb.resolve()


def test_unknown_names_list_the_known(setenv):
    with pytest.raises(pb.InvalidArgumentError, match="auto, cpu, cuda, tpu"):
        pb.resolve("mps")
    setenv(PJRT_DEVICE="NEURON")
    with pytest.raises(pb.InvalidArgumentError, match="PJRT_DEVICE"):
        pb.resolve()


def test_cpu_with_tpu_devices_is_a_contradiction(host):
    host.tpus("v3", 4)
    with pytest.raises(pb.InvalidArgumentError, match=r'accelerator="cpu" with tpu devices'):
        pb.resolve("cpu", ["tpu:0", "tpu:1"])


def test_tpu_on_a_gpu_host_fails_before_any_process_and_suggests_cuda(host, monkeypatch):
    host.gpus(2)
    monkeypatch.setattr("subprocess.Popen", lambda *a, **k: pytest.fail("a process started"))
    with pytest.raises(pb.NotFoundError, match="no TPU") as caught:
        pb.spawn(print, accelerator="tpu")
    assert 'accelerator="cuda" (2 devices)' in caught.value.hint


def test_too_few_devices_says_what_hides_them(host, setenv):
    host.gpus(8)
    setenv(CUDA_VISIBLE_DEVICES="0,1")
    with pytest.raises(
        pb.NotFoundError, match="Of 8 GPUs, CUDA_VISIBLE_DEVICES=0,1 leaves 2"
    ) as caught:
        pb.resolve("cuda", 4)
    assert "devices=2" in caught.value.hint
    with pytest.raises(pb.NotFoundError, match="from 0 to 1"):
        pb.resolve("cuda", [2])


def test_cpu_counts(host, setenv):
    host.write("proc/self/status", "Cpus_allowed_list:\t0-3,8,10-12")
    assert len(pb.resolve("cpu").devices) == 1
    assert len(pb.resolve("cpu", "all").devices) == 8
    assert len(pb.resolve("cpu", 100).devices) == 100
    setenv(CPU_NUM_DEVICES=" 3\n")
    assert len(pb.resolve("cpu").devices) == 3
    setenv(CPU_NUM_DEVICES="-1")
    with pytest.raises(pb.InvalidArgumentError, match="CPU_NUM_DEVICES"):
        pb.resolve("cpu")


@pytest.mark.parametrize(
    ("cgroup", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "200000 100000"}, 2),
        ("0::/not/mounted", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "garbage"}, 64),
        ("3:cpuset:/x\n2:cpu,cpuacct:/a", {"cpu,cpuacct/a/cpu.cfs_quota_us": "400000"}, 4),
        ("1:cpu:/a", {"cpu/a/cpu.cfs_quota_us": "-1"}, 64),
        ("1:cpu:/a", {"cpu/cpu.cfs_quota_us": "30000", "cpu/cpu.cfs_period_us": "10000"}, 3),
    ],
)
def test_usable_cores_follow_cgroups(host, cgroup, files, cores):
    host.write("proc/self/status", "Cpus_allowed_list:\t0-63")
    host.write("proc/self/cgroup", cgroup)
    for path, text in files.items():
        host.write(f"sys/fs/cgroup/{path}", text)
    assert pb.discover()["cpu"].device_count == cores


def test_usable_cores_follow_real_affinity():
    code = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(pb.discover()['cpu'].device_count)"
    assert answer(code) == 1

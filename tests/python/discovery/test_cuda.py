"""NVIDIA discovery, worker environments and clients, on described hosts."""

import os
import shutil
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pjrt_bridge as pb
from support.hosts import gpu_uuid, srun
from support.running import PROGRAMS, answer, answer_of, python, run, together, write


def cuda():
    return pb.discover()["cuda"]


def worker_mask(**request):
    return pb.spawn(lambda rank: os.environ.get("CUDA_VISIBLE_DEVICES"), **request)[0]


@pytest.fixture
def fake_cuda(host, fake_plugin, setenv):
    setenv(PJRT_BRIDGE_CUDA_PLUGIN=fake_plugin)
    return host.gpus(4)


@pytest.fixture
def nvml(host, build_fake):
    def install(directory):
        shutil.copy(build_fake("fake_nvml"), host.write(f"{directory}/libnvidia-ml.so.1"))

    return install


def test_procfs_lists_the_gpus(host):
    host.gpus(2)
    assert cuda().chips == tuple(pb.Chip("NVIDIA H100", f"0000:0{n}:00.0") for n in range(2))
    assert (cuda().device_count, cuda().problem) == (2, None)
    assert cuda().plugin.endswith("xla_cuda_plugin.so")


def test_a_short_count_says_why(host):
    assert cuda().problem == "This host has no NVIDIA GPU."
    host.pci("0000:00:00.0", vendor="0x10de", **{"class": "0x030200"})
    assert "no driver" in cuda().problem
    assert "nvidia-smi" in cuda().hint
    host.gpus(3)
    (host.root / "dev/nvidia1").unlink()
    assert (cuda().device_count, len(cuda().chips)) == (2, 3)
    assert "/dev/nvidia1 does not exist" in cuda().problem
    (host.root / "dev/nvidia3").chmod(0)
    assert cuda().device_count == 1
    assert "no permission to open /dev/nvidia3" in cuda().problem


def test_gvisor_is_counted_by_nvml_or_else_by_nodes(host, nvml, setenv):
    for path in ("proc/driver/nvidia/params", "dev/nvidia4", "dev/nvidia7", "dev/nvidiactl"):
        host.write(path)
    assert cuda().device_count == 2
    nvml("usr/lib")
    setenv(FAKE_NVML_GPUS=2, CUDA_VISIBLE_DEVICES="GPU-001")
    assert (cuda().device_count, cuda().chips[0].kind) == (1, "NVML GPU")


def test_wsl2_is_counted_by_nvml(host, nvml, setenv):
    host.write("dev/dxg")
    assert "WSL2" in cuda().problem
    nvml("usr/lib/wsl/lib")
    setenv(FAKE_NVML_GPUS=3)
    assert cuda().device_count == 3


@pytest.mark.parametrize(
    ("mask", "count"), [(None, 1), ("MIG-101", 1), ("MIG-100,MIG-101", 1), ("MIG-9", 0)]
)
def test_mig_gives_a_process_one_instance(host, nvml, setenv, mask, count):
    host.gpus(2).write("proc/driver/nvidia/capabilities/gpu1/mig/gi1/access")
    nvml("usr/lib")
    setenv(FAKE_NVML_GPUS=2, FAKE_NVML_MIG=3, **({"CUDA_VISIBLE_DEVICES": mask} if mask else {}))
    assert cuda().device_count == count


@pytest.mark.parametrize(
    ("mask", "count"),
    [
        ("", 0), ("2,1", 2), ("0,2,-1,1", 2), ("4,3,two,one", 2), ("one,two,3,4", 0), ("0,,1", 1),
        ("1, 9, 0", 1), ("0, 1, 2, 1", 0), ("1gpu2,2ampere", 2), ("2, +3, -0, 5", 4), ("-", 0),
        ("0,1,\n", 2), ("GPU-9e8d3", 1), ("GPU-9e8d", 0), ("GPU-9e8d3,GPU-9e8d35", 0),
        ("GPU-9e8d3, GPU-9e8d1", 1), ("GPU-9e8d3,2", 1), ("0,GPU-9e8d3", 1), ("NoDevFiles", 0),
    ],
)  # fmt: skip
def test_the_mask_is_read_as_the_driver_reads_it(host, setenv, mask, count):
    host.gpus(6)
    setenv(CUDA_VISIBLE_DEVICES=mask)
    assert cuda().device_count == count
    assert "CUDA_VISIBLE_DEVICES" in cuda().problem


def test_any_subset_of_any_mask_names_the_same_gpus(host, setenv):
    host.gpus(6)

    @settings(
        derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(
        st.permutations(range(6)), st.integers(1, 6), st.sampled_from([str, gpu_uuid]), st.data()
    )
    def check(order, visible, spell, data):
        entries = [spell(index) for index in order[:visible]]
        tail = data.draw(st.sampled_from(["", ",", ",-1,0", ",junk", ",77"]))
        setenv(CUDA_VISIBLE_DEVICES=",".join(entries) + tail)
        assert cuda().device_count == visible
        chosen = data.draw(st.lists(st.integers(0, visible - 1), min_size=1, unique=True))
        plan = pb.native._plan_launch("spawn", "cuda", chosen, None, None, {})
        mask = plan.import_environment.get("CUDA_VISIBLE_DEVICES", ",".join(entries))
        assert mask.split(",") == [entries[index] for index in chosen]

    check()


def test_workers_see_the_selected_gpus_in_order(host, setenv):
    host.gpus(8)
    assert worker_mask() is None
    assert worker_mask(devices=[2, 0]) == "2,0"
    setenv(CUDA_VISIBLE_DEVICES="7,5,3")
    assert worker_mask(devices=[2, 0]) == "3,7"
    assert worker_mask(nprocs=1, env={"CUDA_VISIBLE_DEVICES": "4,6"}) == "4"


def test_each_worker_takes_its_own_gpu_and_preallocates_nothing(fake_cuda):
    attributes = pb.spawn(lambda rank: pb.device().attributes, devices=[3, 1, 0])
    assert [sent["visible_devices"] for sent in attributes] == [[0], [1], [2]]
    assert {(sent["preallocate"], sent["platform_name"]) for sent in attributes} == {
        (False, "cuda")
    }


def test_a_task_of_another_launcher_takes_its_own_gpu_or_the_one_it_sees(fake_cuda):
    code = "print(pb.device().attributes['visible_devices'])"
    assert answer(code, env=srun(2, [3])) == [2]
    assert answer(code, env=srun(2, [3], CUDA_VISIBLE_DEVICES=3)) == [0]


def test_the_client_is_compared_with_the_forecast(fake_cuda, setenv):
    setenv(FAKE_PLUGIN_DEVICES=1)
    with pytest.raises(pb.NotFoundError, match="Expected 2 cuda devices, but the plugin offers 1"):
        pb.init("cuda", 2)
    with pytest.warns(RuntimeWarning, match="Expected 4"):
        assert len(pb.devices()) == 1


def test_pip_libraries_are_loaded_before_the_plugin(host, tmp_path, fake_plugin, monkeypatch):
    host.gpus(1)
    library = write(tmp_path / "site/nvidia/cu13/lib/libcublas.so.13", "")
    compile_empty = ["c++", "-shared", write(tmp_path / "empty.cc", ""), "-Wl,--no-as-needed", "-o"]
    run(*compile_empty, library, "-Wl,-soname,libcublas.so.13")
    run(*compile_empty, tmp_path / "plugin.so", library, fake_plugin)
    code = """
        sys.path.insert(0, sys.argv[1] + "/site")
        pb.init("cuda", plugin=sys.argv[1] + "/plugin.so")
        print(sys.argv[1] + "/site/nvidia" in open("/proc/self/maps").read())
    """
    assert answer(code, tmp_path)


def test_a_missing_plugin_falls_back_only_when_nobody_asked_for_the_hardware(host, cpu_package):
    host.gpus(2)
    fallen = ("CPU", 1, [True])
    env = {"PJRT_BRIDGE_CPU_PLUGIN": str(cpu_package / "xla_cpu_pjrt.so")}
    assert answer_of("gpu/without_the_plugin.py", env=env) == [
        [fallen, fallen],
        [True, True],
        True,
        fallen,
    ]


def test_a_plugin_that_fails_is_never_a_fallback(fake_cuda, setenv):
    setenv(FAKE_PLUGIN_FAULT="client")
    with pytest.raises(pb.Error, match="the fake is full"):
        pb.devices()


@pytest.mark.parametrize("parent", ["idle", "tried"])
def test_the_real_plugin_in_a_forked_child_gives_its_words_and_the_cause(host, parent):
    host.gpus(1)
    world_size, status, text = answer_of("gpu/forked_child.py", parent)
    assert (world_size, status) == (1, "FAILED_PRECONDITION")
    assert all(words in text for words in ("No visible GPU devices", "forked from", "spawn"))


def test_a_workers_failure_is_not_put_down_to_its_fork(fake_cuda, setenv):
    setenv(FAKE_PLUGIN_FAULT="client")
    with pytest.raises(pb.WorkerError, match="the fake is full") as caught:
        pb.spawn(lambda rank: pb.devices(), nprocs=1)
    assert "fork" not in str(caught.value.__cause__)


def test_four_processes_form_one_client_twice(fake_cuda):
    def meet(rank):
        pb.init(distributed=True, devices=[0, 1])  # Its keys must not reach the next client.
        pb.shutdown()
        client = pb.init(distributed=True)
        return [
            (device.id, device.process_index) for device in client.global_devices()
        ], pb.device().id

    assert pb.spawn(meet, timeout=120) == [([(n, n) for n in range(4)], rank) for rank in range(4)]


def test_a_missing_peer_is_a_deadline(fake_cuda):
    def meet(rank):
        return rank == 0 and pb.init(distributed=True, options={"timeout_ms": 200})

    with pytest.raises(pb.WorkerError) as caught:
        pb.spawn(meet, nprocs=2, timeout=120)
    assert isinstance(caught.value.__cause__, pb.DeadlineExceededError)


@pytest.mark.parametrize("failing", [0, 1])
@pytest.mark.slow
def test_an_init_that_fails_on_one_rank_leaves_the_next_with_fresh_keys(fake_cuda, failing):
    def meet(rank):
        if rank == failing:
            with pytest.raises(pb.DeadlineExceededError):  # Before the other has come.
                pb.init(distributed=True, options={"timeout_ms": 100})
        pb.barrier()
        os.environ["FAKE_PLUGIN_DEVICES"] = "1"
        if rank == failing:
            with pytest.raises(pb.NotFoundError):  # After they have met.
                pb.init(distributed=True, devices=2)
        else:
            pb.init(distributed=True)
            pb.shutdown()
        del os.environ["FAKE_PLUGIN_DEVICES"]
        return len(pb.init(distributed=True).global_devices())

    assert pb.spawn(meet, nprocs=2, timeout=120) == [2, 2]


@pytest.mark.slow
def test_hosts_meet_through_a_torch_store(fake_cuda, free_port):
    script = PROGRAMS / "gpu/meet_through_torch.py"
    hosts = [
        ([sys.executable, script], srun(n, [1, 1], "127.0.0.1", MASTER_PORT=free_port))
        for n in range(2)
    ]
    assert together(hosts) == ["[4, 4]\n"] * 2


def test_distributed_needs_a_working_store(fake_cuda):
    code = """
        sys.modules["torch"] = None
        class Broken(pb.KeyValueStore):
            def put(self, key, value): raise OSError("disk on fire")
            def try_get(self, key): return None
        for request in ({}, {"store": Broken()}, {"accelerator": "cpu", "store": Broken()}):
            try:
                pb.init(distributed=True, **request)
            except pb.Error as error:
                print(error)
    """
    printed = python(code, env=srun(0, [2])).stdout
    assert all(words in printed for words in ("needs a store", "disk on fire", "on cpu"))

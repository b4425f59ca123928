"""What launches are told in order to keep off each other's devices."""

import os
import shutil

import pytest

import pjrt_bridge as pb
from support.hosts import DescribedHost, amd_uuid, gpu_uuid
from support.running import answer
from support.tpu.plans import column, environments, plan


def identities(accelerator="auto", **env):
    return pb.native._device_identities(accelerator, env)


def users(accelerator="auto", **env):
    return pb.native._device_users(accelerator, env)


def groups(count, **env):
    return pb.native._device_groups("auto", env, count)


@pytest.fixture
def nvml(host, build_fake, setenv):
    shutil.copy(build_fake("fake_nvml"), host.write("usr/lib/libnvidia-ml.so.1"))
    setenv(FAKE_NVML_GPUS=3)
    return host.gpus(3)


@pytest.mark.parametrize(
    ("hardware", "env", "meant"),
    [
        (["gpus", 4], {"CUDA_VISIBLE_DEVICES": "3,1"}, [3, 1]),
        (["gpus", 4], {"CUDA_VISIBLE_DEVICES": f"{gpu_uuid(2)},GPU-9e8d0"}, [2, 0]),
        (["amd_gpus", 4], {"ROCR_VISIBLE_DEVICES": "3,1,2", "HIP_VISIBLE_DEVICES": "2,0"}, [2, 3]),
        (["amd_gpus", 4], {"ROCR_VISIBLE_DEVICES": amd_uuid(1)}, [1]),
        (["intel_max_gpus", 2], {"ZE_AFFINITY_MASK": "3,1"}, [1, 3]),
        (
            ["intel_max_gpus", 2],
            {"ZE_AFFINITY_MASK": "0,1.1", "ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"},
            [0, 3],
        ),
        (["tpus", "v6e", 4], {"TPU_VISIBLE_CHIPS": "2,0"}, [2, 0]),
        (["tpus", "v3", 2], {"TPU_VISIBLE_CHIPS": "1"}, [2, 3]),
        (["tpus", "7x", 2], {"TPU_VISIBLE_CHIPS": "1"}, [2, 3]),
    ],
)
def test_a_device_keeps_its_identity_under_a_mask(host, hardware, env, meant):
    getattr(host, hardware[0])(*hardware[1:])
    every = identities()
    assert len(set(every)) == 4
    assert identities(**env) == [every[index] for index in meant]


@pytest.mark.parametrize(
    ("hardware", "first_node"),
    [
        (["gpus", 4], "dev/nvidia4"),
        (["amd_gpus", 4], "dev/dri/renderD128"),
        (["intel_max_gpus", 2], "dev/dri/renderD128"),
        (["tpus", "v6e", 4], "dev/vfio/10"),
    ],
)
def test_a_device_keeps_its_identity_in_a_container(host, hardware, first_node):
    getattr(host, hardware[0])(*hardware[1:])
    every = identities()
    (host.root / first_node).unlink()
    assert identities() in (every[1:], every[2:])


def test_bare_nodes_have_identities_that_no_other_host_has(host, tmp_path):
    other = DescribedHost(tmp_path / ("long" * 40))
    for minor in range(4):
        host.write(f"dev/nvidia{minor}")
        other.write(f"dev/nvidia{minor}")
    ours, theirs = identities(), identities(PJRT_BRIDGE_SYSROOT=str(other.root))
    assert len({*ours, *theirs}) == 8
    assert max(map(len, ours + theirs)) < 60
    assert answer("print(pb.native._device_identities('gpu', {}))") == ours
    assert users() == [[]] * 4


def test_cpu_devices_are_not_scarce(host):
    host.gpus(2)
    assert identities("cpu") == users("cpu") == identities(PJRT_DEVICE="CPU") == []


def test_a_vendors_devices_have_short_and_distinct_identities(host):
    code = """
        class Npu(pb.Accelerator):
            name = "npu"
            def probe(self):
                return pb.Availability(2, [pb.Chip("NPU", address) for address in addresses])
        pb.register_accelerator(Npu())
        found = []
        for addresses in (["a" * 80, "b"], ["b", "a" * 80], ["b", "b"], []):
            found.append(pb.native._device_identities("npu", {}))
        print((found, pb.native._device_users("npu", {})))
    """
    found, nobody = answer(code)
    assert found[0] == found[1][::-1]
    assert all(len(set(pair)) == 2 and max(map(len, pair)) < 60 for pair in found)
    assert nobody == [[], []]


def test_nvml_says_who_computes_and_is_shut_down_again(nvml):
    crowd = [*range(5_000_000, 5_000_100)]
    nvml.computing("GPU-000", *crowd)
    nvml.computing("GPU-002", 5_000_001, os.getpid(), 5_000_001)
    nvml.holder(5_000_200, "/dev/nvidia2", "Xorg")
    assert users() == [crowd, [], [5_000_001]]
    assert users(CUDA_VISIBLE_DEVICES="2,1") == [[5_000_001], []]
    shutil.rmtree(nvml.root / "proc/5000001")
    assert users()[2] == [0]
    assert answer("pb.native._device_users('cuda', {}); print(pb.native._open_driver())") is None


def test_a_user_may_be_on_any_gpu_whose_index_is_not_known(nvml):
    nvml.computing("GPU-000", 5_000_000)
    file = nvml.root / "proc/driver/nvidia/gpus/0000:00:00.0/information"
    file.write_text(file.read_text().replace("H100", "T4"))
    assert users() == [[5_000_000]] * 3
    assert users(CUDA_DEVICE_ORDER="PCI_BUS_ID") == [[5_000_000], [], []]


def test_mig_instances_are_devices_of_their_own(nvml, setenv):
    nvml.write("proc/driver/nvidia/capabilities/gpu1/mig/gi1/access")
    setenv(FAKE_NVML_MIG=2)
    nvml.computing("MIG-101", 5_000_000)
    first, second = ({"CUDA_VISIBLE_DEVICES": f"MIG-{number}"} for number in (100, 101))
    assert identities() == identities(**first) == identities(CUDA_VISIBLE_DEVICES="0")
    assert identities(**first) != identities(**second)
    assert (users(**first), users(**second)) == ([[]], [[5_000_000]])


def test_a_queue_on_an_amd_gpu_is_a_use(host):
    host.amd_gpus(3).write("proc/5000000/comm")
    for pid, queue, gpu in [(5_000_000, 0, 1), (5_000_000, 1, 1), (5_000_001, 0, 2)]:
        host.write(f"sys/class/kfd/kfd/proc/{pid}/queues/{queue}/gpuid", str(5000 + gpu))
    assert users() == [[], [5_000_000], [0]]
    assert users(HIP_VISIBLE_DEVICES="1") == [[5_000_000]]


def test_the_holder_of_a_tpu_uses_both_its_cores(host):
    host.tpus("v3", 2).holder(5_000_000, "/dev/accel1", "python")
    assert users() == [[], [], [5_000_000], [5_000_000]]


def test_any_set_of_gpus_will_do(host):
    host.gpus(4)
    assert (groups(3), pb.native._fewest_devices("auto", {})) == (None, 1)
    with pytest.raises(pb.InvalidArgumentError, match="number of devices"):
        groups(0)


def test_groups_of_tpus_follow_the_wiring_under_a_mask(host):
    host.tpus("v6e", 8)
    assert groups(2, TPU_VISIBLE_CHIPS="5,1,2,3,4") == [[2, 3], [4, 0]]
    assert groups(2, TPU_VISIBLE_CHIPS="0,3") == [[0, 1]]
    assert groups(3) == groups(16) == []


@pytest.mark.parametrize(("generation", "fewest"), [("v3", 2), ("v6e", 1), ("7x", 1)])
def test_launches_on_all_the_groups_of_tpus_can_run_at_once(host, generation, fewest):
    host.tpus(generation, 4)
    total = len(identities())
    assert pb.native._fewest_devices("tpu", {}) == fewest
    assert bool(groups(1)) == (fewest == 1)
    for count in range(fewest, total):
        if count not in (1, 2, 4):
            assert groups(count) == []
            continue
        assert sorted(device for group in groups(count) for device in group) == [*range(total)]
        assert [plan(group).warnings for group in groups(count)] == [[]] * (total // count)
        workers = [worker for group in groups(count) for worker in environments(group)]
        assert len(set(column(workers, "TPU_PROCESS_PORT"))) == len(workers)

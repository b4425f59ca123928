"""The CPUs that a plan gives each worker, on described hosts."""

import shutil

import pytest

import pjrt_bridge as pb
from support.hosts import gpu_uuid, srun
from support.running import answer, answer_of, needs

NODES = "sys/devices/system/node"


def plan(mode, devices="auto", accelerator="auto", per_process=None, **env):
    return pb.native._plan_launch("spawn", accelerator, devices, None, per_process, env, mode)


def cpus(*request, **env):
    planned = plan(*request, **env)
    assert planned.warnings == []
    return planned.worker_cpus


def threads(*request, **env):
    return plan(*request, **env).shared_environment.get("OMP_NUM_THREADS")


def why_ignored(*request):
    planned = plan(*request)
    [warning] = planned.warnings
    assert (planned.worker_cpus, "is ignored" in warning) == ([], True)
    return warning


@pytest.mark.slow
@needs("torch")
def test_torch_binds_the_same_cpus_on_random_hosts(host):
    outcomes = answer_of("gpu/numa_beside_torch.py", host.root, 60)
    assert outcomes.keys() == {"node", "socket", "exclusive", "core-complex", "refused"}
    assert min(outcomes.values()) >= 10


def test_a_mode_may_be_spelled_freely(host):
    host.numa(1, 4, cores_per_cache=2).gpus_on_nodes(0, 0)
    assert cpus(None) == []
    for spelling in (" Core_Complex\n", "CORE COMPLEX"):
        assert cpus(spelling) == [[0, 1], [2, 3]]
    for wrong in ("nodes", ""):
        with pytest.raises(pb.InvalidArgumentError, match="node, socket, exclusive, core-complex"):
            plan(wrong)
    with pytest.raises(pb.InvalidArgumentError, match="numa_binding"):
        plan(True)


def test_a_device_has_its_own_cores_however_it_is_selected(host):
    host.numa(2, 4).gpus_on_nodes(0, 0, 1, 1)
    assert cpus("exclusive") == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert cpus("exclusive", [3, 0]) == [[6, 7], [0, 1]]
    assert cpus("exclusive", [1], CUDA_VISIBLE_DEVICES="3,1") == [[2, 3]]
    assert cpus("exclusive", CUDA_VISIBLE_DEVICES=gpu_uuid(2)) == [[4, 5]]
    assert cpus("exclusive", [0, 3, 2, 1], "cuda", 2) == [[0, 1, 6, 7], [2, 3, 4, 5]]


def test_thread_pools_fit_the_worker_that_has_least(host):
    host.numa(2, 6).gpus_on_nodes(0, 0, 0, 1)
    assert (threads(None), threads("node"), threads("exclusive")) == ("3", "2", "2")
    assert (threads(None, [3]), threads("node", [3])) == ("12", "6")
    assert threads("node", OMP_NUM_THREADS="5") is None
    host.write("sys/fs/cgroup/cpu.max", "400000 100000")
    assert threads("node", [0, 3]) == "2"


def test_a_binding_that_the_affinity_forbids_is_refused(host):
    host.numa(2, 2, nodes_per_socket=2).gpus_on_nodes(0, 0, 1).affinity([0])
    with pytest.raises(pb.FailedPreconditionError, match="cuda device 2 is on NUMA node 1"):
        plan("node")
    with pytest.raises(pb.FailedPreconditionError, match=r"2 cuda devices.* only 1 core"):
        plan("exclusive", [0])
    assert cpus("socket") == [[0]] * 3


def test_a_device_with_no_node_is_on_the_first(host):
    host.numa(1, 2).gpus_on_nodes(-1)
    assert cpus("node") == [[0, 1]]
    host.numa(2, 2)
    assert plan("node").worker_cpus == [[0, 1]]
    assert "names none for cuda devices [0]" in plan("node").warnings[0]


def test_a_node_that_is_only_memory_stands_for_the_nearest(host):
    host.numa(2, 2).gpus_on_nodes(0, 4)
    host.write(f"{NODES}/online", "0-1,4")
    host.write(f"{NODES}/node4/cpulist")
    host.write(f"{NODES}/node4/distance", "120 80 10")
    assert cpus("node") == cpus("socket") == [[0, 1], [2, 3]]


def test_what_the_host_does_not_say_costs_only_the_binding(host):
    host.write("dev/nvidia0")
    assert NODES in why_ignored("node")
    host.numa(1, 2)
    assert cpus("node") == [[0, 1]]  # With one node, no address is needed.
    shutil.rmtree(host.root / "sys/devices/system/cpu/cpu1/cache")
    assert "cpu1/cache" in why_ignored("core-complex")
    host.numa(2, 2)
    assert "PCI address" in why_ignored("node")
    assert threads("node") == "4"


def test_gpus_of_several_models_need_the_order_of_the_bus(host):
    host.numa(2, 1).gpus_on_nodes(1, 0)
    file = host.root / "proc/driver/nvidia/gpus/0000:00:00.0/information"
    file.write_text(file.read_text().replace("H100", "T4"))
    assert "CUDA_DEVICE_ORDER=PCI_BUS_ID" in why_ignored("node")
    assert cpus("node", CUDA_DEVICE_ORDER="PCI_BUS_ID") == [[1], [0]]


def test_the_cpu_and_a_join_say_that_they_are_not_bound(host):
    host.numa(2, 2).gpus_on_nodes(0, 1)
    assert "cpu devices" in why_ignored("node", 2, "cpu")
    code = """
        plan = pb.native._plan_launch("spawn", "cuda", "auto", None, None, {}, "node")
        print((plan.worker_cpus, plan.warnings))
    """
    bound, [warning] = answer(code, env=srun(1, [2], nodes="localhost"))
    assert (bound, "ignored, since another launcher" in warning) == ([], True)


def test_amd_gpus_and_their_partitions(host):
    host.numa(2, 2).amd_gpus(3)
    host.pci("0000:01:00.0", numa_node="1")
    host.pci("0000:02:00.0", numa_node="0")
    file = host.root / "sys/class/kfd/kfd/topology/nodes/3/properties"
    file.write_text(file.read_text().replace("location_id 768", "location_id 513"))
    assert cpus("exclusive") == [[2, 3], [0], [1]]
    assert cpus("exclusive", ROCR_VISIBLE_DEVICES="2,0", HIP_VISIBLE_DEVICES="0") == [[1]]


def test_intel_tiles(host):
    host.numa(2, 2).intel_max_gpus(2)
    host.pci("0000:01:00.0", numa_node="1")
    host.pci("0000:02:00.0", numa_node="0")
    assert cpus("exclusive") == [[2], [3], [0], [1]]
    assert cpus("exclusive", ZE_AFFINITY_MASK="1,2") == [[3], [0]]
    assert cpus("exclusive", ZE_FLAT_DEVICE_HIERARCHY="COMPOSITE") == [[2, 3], [0, 1]]


def test_tpus_are_in_the_order_of_their_nodes_and_not_of_the_bus(host):
    host.numa(2, 2).tpus("v6e", 4)
    for chip in range(4):
        host.pci(f"0000:00:{4 + chip:02x}.0", numa_node=str(chip // 2))
    assert cpus("exclusive") == [[2], [3], [0], [1]]
    assert cpus("exclusive", TPU_VISIBLE_CHIPS="3") == [[1]]


def test_a_vendors_chips_are_found_by_their_addresses(host):
    host.numa(2, 1)
    host.pci("0000:0a:00.0", numa_node="1")
    host.pci("0000:0b:00.0", numa_node="0")
    code = """
        class Npu(pb.Accelerator):
            name = "npu"
            def probe(self):
                return pb.Availability(2, [pb.Chip("NPU", f"0000:0{bus}:00.0") for bus in "AB"])
        pb.register_accelerator(Npu())
        print(pb.native._plan_launch("spawn", "npu", "auto", None, None, {}, "node").worker_cpus)
    """
    assert answer(code) == [[1], [0]]

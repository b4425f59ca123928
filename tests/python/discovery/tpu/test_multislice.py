"""Jobs of several TPU slices, on described hosts."""

import contextlib
import json
import sys

import pytest

import pjrt_bridge as pb
from support import network
from support.hosts import DescribedHost, srun
from support.running import (
    DEADLINE,
    answer,
    answer_of,
    background,
    needs,
    python,
    wait_until,
    without_network,
)
from support.tpu.plans import column, environments, plan


def place(slice_id, worker, slices=3, **more):
    """What GKE gives a host of a slice of two."""
    variables = {
        "TPU_WORKER_HOSTNAMES": f"s{slice_id}-0,s{slice_id}-1",
        "TPU_WORKER_ID": worker,
        "TPU_HOST_BOUNDS": "1,2,1",
        "MEGASCALE_NUM_SLICES": slices,
        "MEGASCALE_SLICE_ID": slice_id,
        "MEGASCALE_COORDINATOR_ADDRESS": "s0-0",
    }
    return {name: str(value) for name, value in (variables | more).items()}


def test_ranks_run_across_the_slices_and_the_mesh_stays_within_one(host, setenv):
    host.tpus("v6e", 4)
    setenv(**place(2, 1))
    counts = pb.spawn(lambda rank: (rank, pb.world_size(), pb.host_index()))
    assert counts == [(rank, 24, 5) for rank in range(20, 24)]
    workers = environments()
    assert column(workers, "CLOUD_TPU_TASK_ID") == ["4", "5", "6", "7"]
    assert column(workers, "MEGASCALE_PORT") == ["8080", "8082", "8084", "8086"]
    assert column(workers, "MEGASCALE_DEBUG_PORT") == ["8081", "8083", "8085", "8087"]
    assert (workers[0]["TPU_PROCESS_BOUNDS"], workers[0]["MASTER_ADDR"]) == ("2,4,1", "s0-0")
    assert workers[0]["TPU_PROCESS_ADDRESSES"].startswith("s2-0:8476,")


@needs("jax")
@pytest.mark.slow
def test_with_a_process_on_each_host_jax_computes_what_we_do(host):
    host.tpus("v6e", 4)
    places = [place(slice_id, worker) for slice_id in range(3) for worker in range(2)]
    places = [each | {"MEGASCALE_COORDINATOR_ADDRESS": "127.0.0.9:8081"} for each in places]
    seen = answer_of("cluster/jax_slices.py", json.dumps(places), prefix=without_network())
    assert seen == [[("127.0.0.9", 6, rank)] * 3 for rank in range(6)]


@pytest.mark.parametrize(
    ("variables", "base"),
    [
        ({"MEGASCALE_COORDINATOR_ADDRESS": " S0-0:9000\n", "MEGASCALE_PORT": 7000}, 9000),
        ({"MEGASCALE_PORT": " 8081", "MEGASCALE_SLICE_ID": "1 "}, 8081),
    ],
)
def test_the_first_process_of_a_host_keeps_the_coordinators_port(host, setenv, variables, base):
    host.tpus("v6e", 4)
    setenv(**place(1, 0, **variables))
    workers = environments()
    assert column(workers, "MEGASCALE_PORT") == [str(base + 2 * n) for n in range(4)]
    assert workers[3]["MEGASCALE_COORDINATOR_ADDRESS"] == f"s0-0:{base}"


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"MEGASCALE_NUM_SLICES": "two"}, 'NUM_SLICES="two" must be'),
        ({"MEGASCALE_NUM_SLICES": "0"}, 'NUM_SLICES="0" must be'),
        ({"MEGASCALE_SLICE_ID": ""}, "SLICE_ID is not set"),
        ({"MEGASCALE_SLICE_ID": "3"}, "from 0 to 2"),
        ({"MEGASCALE_COORDINATOR_ADDRESS": ""}, "ADDRESS is not set"),
        ({"MEGASCALE_COORDINATOR_ADDRESS": "a:b"}, "with or without :PORT"),
        ({"MEGASCALE_COORDINATOR_ADDRESS": "[::1]:80"}, "with or without :PORT"),
        ({"MEGASCALE_COORDINATOR_ADDRESS": "s1-0"}, "host 0 of slice 1"),
        (place(0, 0, MEGASCALE_COORDINATOR_ADDRESS="s0-1"), "host 1 of slice 0"),
        ({"MEGASCALE_PORT": "8471"}, "ports 8471 to 8478"),
        ({"MEGASCALE_PORT": "65530"}, "ports 65530 to 65537"),
    ],
)
def test_variables_that_cannot_describe_a_job_are_named(host, setenv, variables, words):
    host.tpus("v6e", 4)
    setenv(**place(1, 0) | variables)
    with pytest.raises(pb.InvalidArgumentError, match=words):
        plan()


@pytest.mark.parametrize(
    ("variables", "devices", "world", "warns"),
    [
        ({"MEGASCALE_NUM_SLICES": "1"}, "auto", "8", False),
        ({"SKIP_MEGASCALE_PJRT_CLIENT": "0"}, "auto", "8", False),
        ({}, 2, "2", True),
    ],
)
def test_a_job_within_one_slice_waits_for_no_other(host, setenv, variables, devices, world, warns):
    host.tpus("v6e", 4)
    setenv(**place(1, 0) | variables)
    worker = environments(devices)[0]
    assert (worker["WORLD_SIZE"], worker["MEGASCALE_NUM_SLICES"]) == (world, "1")
    assert worker["SKIP_MEGASCALE_PJRT_CLIENT"]
    assert any("runs alone" in warning for warning in plan(devices).warnings) == warns


@pytest.mark.parametrize(("task", "tasks"), [(3, [1] * 6), (13, [4] * 6)], ids=["fan out", "join"])
def test_another_launcher_may_span_the_slices(host, task, tasks):
    host.tpus("v6e", 4)
    code = """
        import ctypes
        def look(rank):
            ctypes.CDLL(None).setenv(b"SKIP_MEGASCALE_PJRT_CLIENT", b"true", 1)  # As TorchTPU does.
            return rank, *map(os.getenv, ("WORLD_SIZE", "CLOUD_TPU_TASK_ID", "MEGASCALE_PORT"))
        print(pb.spawn(look) + pb.spawn(look))
    """
    assert answer(code, env=place(1, 1) | srun(task, tasks)).count((13, "24", "5", "8082")) == 2


@pytest.mark.parametrize("tasks", [[1, 1], [4, 4], [4]])
def test_a_launcher_that_spans_fewer_hosts_is_refused(host, tasks):
    host.tpus("v6e", 4)
    errors = python("pb.spawn(abs)", env=place(0, 0) | srun(0, tasks), status=1).stderr
    assert "wired across 6 hosts in 3 slices" in errors


@needs("torch")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("slices", "outcome"),
    [
        ([("v6e", 2, 0), ("v6e", 2, 1)], "[[0, 1]]"),
        ([("v6e", 2, 0), ("v5e", 2, 1)], "to be 2*v6e:1x1x1, but that of s1 takes it to be 2*v5e"),
        ([("v6e", 2, 0), ("v6e", 2, 0)], "both have a rank 0"),
        ([("v6e", 3, 0), ("v6e", 3, 1), ("v6e", 3, 1)], "both have a rank 1"),
    ],
    ids=["alike", "other chips", "two firsts", "two seconds"],
)
def test_slices_meet_at_the_coordinator_and_must_agree(tmp_path, slices, outcome):
    code = """
import pjrt_bridge as pb
try:
    print(pb.spawn(lambda rank: pb.all_gather(rank, timeout=170), accelerator="tpu"))
except pb.WorkerError as error:
    print(error.__cause__)
"""
    with network.hosts(len(slices)) as prefixes, contextlib.ExitStack() as stack:
        callers = []
        for index, (generation, count, slice_id) in enumerate(slices):
            env = place(slice_id, 0, count, MEGASCALE_COORDINATOR_ADDRESS=network.address(0)) | {
                "PJRT_BRIDGE_SYSROOT": str(
                    DescribedHost(tmp_path / str(index)).tpus(generation, 1).root
                ),
                "TPU_WORKER_HOSTNAMES": f"s{index}",
                "TPU_HOST_BOUNDS": "1,1,1",
            }
            command = [*prefixes[index], sys.executable, "-c", code]
            callers.append(stack.enter_context(background(*command, env=env)))
        # Of two that claim one place, only the one that was displaced can know.
        ended = wait_until(lambda: [each for each in callers if each.poll() is not None], DEADLINE)
        assert outcome in ended[0].stdout.read()

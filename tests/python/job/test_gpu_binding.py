"""Which GPU a task takes. Slurm's variables are those that version 22.05 was seen to set."""

import ast
import sys

import pytest

from support.hosts import srun
from support.running import PROGRAMS, answer, python, run


@pytest.fixture
def gpus(host, fake_plugin, setenv):
    setenv(PJRT_BRIDGE_CUDA_PLUGIN=fake_plugin)
    return host.gpus(8)


def bound(task, masks, binding, on_host=None):
    """The variables of a task, where `masks` holds each task's GPUs, as in "01 23"."""
    masks = masks.split()
    own = ",".join(masks[task])
    return srun(
        task,
        [len(masks)],
        CUDA_VISIBLE_DEVICES=own,
        SLURM_STEP_GPUS=own,
        SLURM_GPUS_ON_NODE=on_host or len({*"".join(masks)}),
        SLURMD_TRES_BIND=binding and f"gpu:{binding}",
    )


def take(env, *args):
    done = run(sys.executable, PROGRAMS / "cluster/own_gpu.py", *args, env=env)
    warned = {word for word in ("idle", "share", "NCCL") if word in done.stderr}
    return *ast.literal_eval(done.stdout), warned


@pytest.mark.parametrize(
    ("masks", "binding", "warnings"),
    [
        ("0 1 2 3", "per_task:1", {"NCCL"}),
        ("01 23", "per_task:2", {"NCCL", "idle"}),
        ("01 23 45 67", "per_task:2", {"NCCL", "idle"}),
        ("0123 4567", "per_task:4", {"NCCL", "idle"}),
        ("01 01 23 23", "closest", {"NCCL"}),
        ("01 23 01 23", "closest", {"NCCL"}),
        ("0123 " * 4 + "4567 " * 4, "closest", {"NCCL"}),
        ("0123 4567 " * 4, "closest", {"NCCL"}),
        ("01 23 45 67 " * 2, "closest", {"NCCL"}),
        ("0123 4567 0123 4567 0123", "closest", {"NCCL", "idle"}),
        ("3 2 1 0", "closest", {"NCCL"}),
        ("1 0", "verbose,map_gpu:1,0", {"NCCL"}),
        ("45 45", "", set()),
        ("456 456", "", {"idle"}),
    ],
)
@pytest.mark.slow
def test_each_task_gets_a_gpu_of_its_own(gpus, masks, binding, warnings):
    taken = [take(bound(task, masks, binding)) for task in range(len(masks.split()))]
    assert len({gpu for gpu, _ in taken}) == len(taken)
    assert [warned for _, warned in taken] == [warnings] * len(taken)


def test_a_task_that_never_spawns_takes_the_same_gpu(gpus):
    env = bound(2, "01 23 01 23", "closest")
    assert take(env, "direct") == take(env) == (1, {"NCCL"})


def test_a_cgroup_that_renumbers_the_gpus_changes_nothing(gpus):
    tasks = [bound(n, "01 23 01 23", "closest") | {"CUDA_VISIBLE_DEVICES": "0,1"} for n in (1, 3)]
    assert {take(env)[0] for env in tasks} == {0, 1}


@pytest.mark.parametrize(
    "env",
    [
        bound(1, "0 0", ""),
        bound(2, "01 01 01", ""),
        bound(1, "0 0 1 1", "single:2"),
        bound(1, "0 0", "map_gpu:0,0", on_host=2),
        bound(1, "0 0", "map_gpu:0*2,1", on_host=2),
        bound(1, "0 0", "map_gpu:0", on_host=2),
        {"TORCHELASTIC_RUN_ID": "x", "RANK": "8", "WORLD_SIZE": "9"},
    ],
)
@pytest.mark.slow
def test_ranks_that_share_a_gpu_are_told(gpus, env):
    assert take(env)[1] == {"share"}


def test_a_mask_of_unknown_origin_gets_both_warnings(gpus):
    env = {"RANK": "1", "WORLD_SIZE": "2", "CUDA_VISIBLE_DEVICES": "5"}
    assert take(env) == (5, {"share", "NCCL"})


def test_idle_gpus_are_counted_unless_they_were_chosen_or_the_tasks_are_unknown(gpus):
    pod = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "pod-0"}
    assert "leaves 7 of this host's 8 GPUs idle" in python("pb.spawn(abs)", env=pod).stderr
    assert python("pb.spawn(abs, devices=1)", env=pod).stderr == ""
    assert python("pb.spawn(abs)", env=pod | {"LOCAL_RANK": "0"}).stderr == ""


def test_a_bound_task_may_count_its_own_gpu_or_its_hosts(gpus):
    code = "print([pb.spawn(abs, devices=count) for count in (1, 4)])"
    assert answer(code, env=bound(2, "0 1 2 3", "per_task:1")) == [[2], [2]]


def test_tasks_that_each_see_one_tpu_are_told_that_they_form_no_mesh(host):
    host.tpus("v4", 4)
    env = srun(1, [4], TPU_VISIBLE_CHIPS=1)
    assert "each task for the whole world" in python("pb.spawn(abs)", env=env).stderr
    assert python("pb.spawn(abs)", env=env | {"TPU_PROCESS_PORT": "8477"}).stderr == ""
    assert python("pb.spawn(abs)", env=srun(1, [4])).stderr == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "device"),
    [
        (bound(2, "0 1 2 3", "per_task:1"), "cuda:0"),
        (bound(2, "01 23 01 23", "closest"), "cuda:1"),
    ],
)
def test_lightning_takes_the_tasks_own_gpu_and_counts_them_all(gpus, env, device):
    printed = run(sys.executable, PROGRAMS / "cluster/lightning_bound.py", env=env).stdout
    assert ast.literal_eval(printed.splitlines()[-1]) == {(device, 2, 4, 4)}


@pytest.mark.slow
def test_a_hosts_one_task_that_never_spawns_is_told_of_the_idle_gpus(gpus):
    code = "from pjrt_bridge.integrations.torch import process_group; process_group().__enter__()"
    errors = python(code, env=srun(0, [1]), status=1).stderr  # The GPUs are only files.
    assert "uses 1 of its host's 8 GPUs" in errors

"""Training under the real torchrun and mpirun, and under Slurm's variables."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support.hosts import srun
from support.running import COMMAND, PROGRAMS, python, run, together

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


@pytest.fixture
def job(tmp_path):
    return Path(shutil.copy(PROGRAMS / "cluster/training.py", tmp_path / "job.py"))


def assert_trained(job, world, times):
    reports = job.with_suffix(".py.trained").read_text().splitlines()
    assert sorted(reports) == sorted([f"{rank} of {world}" for rank in range(world)] * times)


def two_nodes(port, tasks, *rest):
    shared = [
        "--nnodes=2",
        f"--nproc-per-node={tasks}",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    return [
        ([*TORCHRUN, *shared, f"--node-rank={node}", *rest], srun(node, [1, 1]))
        for node in range(2)
    ]


@pytest.mark.parametrize("tasks", [1, 2], ids=["fan out", "join"])
@pytest.mark.slow
def test_torchrun_as_two_nodes_inside_srun(job, free_port, tasks):
    together(two_nodes(free_port, tasks, job, 2))
    assert_trained(job, 4, times=2)


@pytest.mark.parametrize("tasks", [1, 2], ids=["fan out", "join"])
@pytest.mark.slow
def test_torchrun_restarts_a_killed_worker(job, free_port, tasks):
    meeting = [
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint=127.0.0.1:{free_port}",
        "--local-addr=127.0.0.1",
    ]
    node = [*TORCHRUN, "--nnodes=2", f"--nproc-per-node={tasks}", "--max-restarts=3", *meeting]
    together([([*node, job, 2, "--die-once"], {})] * 2)
    assert_trained(job, 4, times=2)
    assert job.with_suffix(".py.died").exists()


@pytest.mark.slow
def test_torchrun_with_one_task_on_one_host_fans_out(job, free_port):
    run(*TORCHRUN, "--master-addr=127.0.0.1", f"--master-port={free_port}", job, 2)
    assert_trained(job, 2, times=2)


@pytest.mark.slow
def test_run_fans_out_under_torchrun(job, free_port):
    together(two_nodes(free_port, 1, "--no-python", COMMAND, "run", "-n", 2, job, "direct"))
    assert_trained(job, 4, times=1)


@pytest.mark.parametrize(
    ("tasks", "argument", "world", "times"), [([1, 1], 2, 4, 2), ([2, 1], "direct", 3, 1)]
)
@pytest.mark.slow
def test_slurm(job, tasks, argument, world, times):
    command = [sys.executable, job, argument]
    step = [
        (command, srun(task, tasks, "127.0.0.[1-2]", SLURM_JOB_ID=os.getpid()))
        for task in range(sum(tasks))
    ]
    together(step)
    assert_trained(job, world, times)


@pytest.mark.parametrize("style", ["plain", "managed"])
@pytest.mark.slow
def test_a_host_may_launch_again_while_rank_0_still_serves_the_port(tmp_path, free_port, style):
    command = [
        sys.executable,
        shutil.copy(PROGRAMS / "cluster/overlapping_launches.py", tmp_path),
        style,
    ]
    step = [(command, srun(task, [1, 1], "127.0.0.1", MASTER_PORT=free_port)) for task in range(2)]
    assert together(step) == ["0\n1\n2\n"] * 2


@pytest.mark.slow
def test_a_launch_that_rank_0_never_begins_meets_its_deadline(free_port):
    code = """
        import datetime, torch.distributed as dist
        def work(rank):
            dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=4))
        if __name__ == "__main__":
            store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), is_master=True)
            pb.spawn(work)
    """
    done = python(code, env=srun(1, [1, 1], "127.0.0.1", MASTER_PORT=free_port), status=1)
    assert "timed out after 4 s: rank 0 had not arrived" in done.stderr


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
@pytest.mark.parametrize("tasks", [1, 3], ids=["fan out", "join"])
@pytest.mark.slow
def test_mpirun(job, tasks):
    env = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    run("mpirun", "--oversubscribe", "-n", tasks, sys.executable, job, 3, env=env)
    assert_trained(job, 3, times=2)

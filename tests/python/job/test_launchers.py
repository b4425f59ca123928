"""The descriptors of outer launchers: by their variables, and under the real MPICH."""

import ast
import os
import shutil
import sys

import pexpect
import pytest

from support.hosts import srun
from support.running import DEADLINE, PROGRAMS, answer, run, without_network

WHERE = [sys.executable, str(PROGRAMS / "cluster/where.py")]


def variables(text):
    return dict(word.split("=", 1) for word in text.split())


HYDRA = variables("PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4")
PALS = variables("PALS_RANKID=5 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4 PALS_NODEID=1 PALS_APID=a")
FLUX = variables("FLUX_TASK_RANK=5 FLUX_JOB_SIZE=8 FLUX_TASK_LOCAL_ID=1 FLUX_JOB_NNODES=2")
JSRUN = variables(
    "JSM_NAMESPACE_RANK=5 JSM_NAMESPACE_SIZE=8 JSM_NAMESPACE_LOCAL_RANK=1 JSM_NAMESPACE_LOCAL_SIZE=4"
)
DEEPSPEED = variables("RANK=5 WORLD_SIZE=7 LOCAL_RANK=2 LOCAL_SIZE=4 CROSS_RANK=1 CROSS_SIZE=2")
TRAIN_JOB = variables("PET_NNODES=3 PET_NODE_RANK=1 PET_MASTER_ADDR=job-0 PET_MASTER_PORT=23456")
PYTORCH_JOB = TRAIN_JOB | variables("RANK=1 WORLD_SIZE=3 MASTER_ADDR=job-0 MASTER_PORT=23456")
INDEXED = variables("JOB_COMPLETION_INDEX=1 MASTER_ADDR=job-0 MASTER_PORT=23456")
SAGEMAKER = {"SM_HOSTS": '["job-0", "b","c"]', "SM_CURRENT_HOST": "b", "MASTER_PORT": "23456"}
RANK_5 = variables("RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4")
PMI = variables("PMI_RANK=5 PMI_SIZE=8")
PTY_SHELL = srun(0, [8], SLURM_PTY_PORT=40000)
ALONE = ("none", 0, 1, 0, 1, 0, 1)
ONE_OF_8 = (5, 8, 1, 4, 1, 2)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (HYDRA, ("mpich", *ONE_OF_8)),
        (HYDRA | variables("PMI_RANK=3"), ("mpich", 3, 8, 1, 4, 1, 2)),  # Dealt in turn.
        (srun(1, [1, 1]) | HYDRA, ("mpich", *ONE_OF_8)),
        (PYTORCH_JOB | HYDRA, ("mpich", *ONE_OF_8)),
        (srun(5, [4, 4]) | PMI | PALS, ("slurm", *ONE_OF_8)),
        (PALS | PMI, ("pals", *ONE_OF_8)),
        (PALS | variables("WORLD_SIZE=8"), ("pals", *ONE_OF_8)),
        (FLUX | PMI | PALS, ("flux", *ONE_OF_8)),
        (JSRUN, ("jsrun", *ONE_OF_8)),
        (PMI | variables("LOCAL_RANK=1 LOCAL_WORLD_SIZE=4"), ("pmi", *ONE_OF_8)),
        (PMI | variables("RANK=5 WORLD_SIZE=8"), ("env", 5, 8, 5, 8, 0, 1)),
        (variables("PMIX_RANK=0"), ALONE),  # Left by MPI_Init in a lone process.
        (DEEPSPEED, ("deepspeed", 5, 7, 2, 4, 1, 2)),
        (srun(1, [1, 1]) | DEEPSPEED, ("deepspeed", 5, 7, 2, 4, 1, 2)),
        (PYTORCH_JOB | RANK_5, ("env", *ONE_OF_8)),
        (PYTORCH_JOB | RANK_5 | variables("TORCHELASTIC_RUN_ID=x"), ("torchrun", *ONE_OF_8)),
        (INDEXED, ALONE),
        (variables("JOB_COMPLETION_INDEX=1 NNODES=3"), ALONE),
        (variables("PET_NNODES=2"), ALONE),
        (SAGEMAKER | {"SM_HOSTS": '["b"]'}, ALONE),
        (PTY_SHELL | variables("PMI_RANK=0 PMI_SIZE=8"), ALONE),
        (SAGEMAKER | {"SM_CURRENT_HOST": ""}, ALONE),
        (PTY_SHELL | HYDRA, ("mpich", *ONE_OF_8)),
        (PTY_SHELL | srun(3, [8]), ("slurm", 3, 8, 3, 8, 0, 1)),
    ],
)
@pytest.mark.slow
def test_each_launcher_gives_every_count(env, expected):
    code = "import dataclasses; print(dataclasses.astuple(pb.placement())[:-1])"
    assert answer(code, env=env) == expected


@pytest.mark.parametrize(
    ("env", "source"),
    [
        (PYTORCH_JOB | variables("PET_NPROC_PER_NODE=auto"), "kubeflow"),
        (PYTORCH_JOB | variables("PET_NPROC_PER_NODE=2 WORLD_SIZE=6 CUDA_VISIBLE_DEVICES=0,1,2"), "kubeflow"),
        (TRAIN_JOB, "kubeflow"),
        (INDEXED | variables("NNODES=3"), "kubernetes"),
        (INDEXED | variables("RANK=1 WORLD_SIZE=3"), "kubernetes"),
        (INDEXED | variables("JOB_COMPLETION_INDEX=0 NODE_RANK=1 NNODES=3"), "kubernetes"),
        (variables("JOB_COMPLETION_INDEX=1 JAX_NUM_PROCESSES=3 JAX_COORDINATOR_ADDRESS=job-0:23456"), "kubernetes"),
        (SAGEMAKER, "sagemaker"),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_a_container_for_each_host_uses_all_its_gpus(host, env, source):
    host.gpus(3)
    printed = run(*WHERE, env={"CUDA_VISIBLE_DEVICES": "0,1"} | env).stdout
    assert ast.literal_eval(printed) == (source, [(n, 6, 1, "job-0", 23456) for n in (2, 3)])


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        (PALS, "Export WORLD_SIZE (the number of tasks) to"),
        (PALS | variables("PALS_RANKID=0"), "Export WORLD_SIZE"),
        (PMI, "Export LOCAL_WORLD_SIZE (the number of tasks on each host) and LOCAL_RANK"),
        (variables("PMIX_RANK=2"), "unset PMIX_RANK"),
        (variables("FLUX_TASK_RANK=1"), "Export WORLD_SIZE"),
        (HYDRA, "mpiexec -genv MASTER_ADDR"),
        (HYDRA | variables("PMI_RANK=8"), 'PMI_RANK="8" must be'),
        (SAGEMAKER | variables("SM_CURRENT_HOST=d"), "not among SM_HOSTS"),
        (variables("PET_NNODES=2:4 PET_RDZV_ENDPOINT=a:1 KUBERNETES_SERVICE_HOST=k"), "or torchrun"),
    ],
)  # fmt: skip
def test_a_task_that_cannot_join_says_what_to_do(env, advice):
    errors = run(*WHERE, env=env, status=1).stderr
    assert "InvalidArgumentError" in errors
    assert advice in errors


def test_an_indexed_pod_without_a_size_runs_alone_and_says_so():
    done = run(*WHERE, env=INDEXED)
    assert ast.literal_eval(done.stdout)[1][0][:2] == (0, 1)
    assert "set NNODES" in done.stderr


@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("{python}", "none"),
        ("exec {python}", "slurm"),  # As `srun --pty python`, whose peers live.
        ("sh -c 'SLURM_TASK_PID=$$ timeout 60 {python}; :' </dev/null", "slurm"),  # A later step.
    ],
)
def test_only_the_interactive_shell_of_srun_pty_has_no_peers(line, source):
    python = f'{sys.executable} -c "import pjrt_bridge as p; print([p.placement().source])"'
    with pexpect.spawn("bash --norc", env=os.environ | PTY_SHELL, timeout=DEADLINE) as shell:
        shell.sendline("export SLURM_TASK_PID=$$; " + line.format(python=python))
        shell.expect(r"\['(\w+)'\]")
        assert shell.match[1].decode() == source


needs_mpich = pytest.mark.skipif(not shutil.which("mpiexec.mpich"), reason="MPICH is not installed")


def under_mpich(*options):
    """What each replica saw. Hydra's `fork` launcher runs every host here."""
    printed = run("mpiexec.mpich", "-launcher", "fork", *options, *WHERE).stdout
    tasks = [ast.literal_eval(line) for line in printed.splitlines()]
    assert {source for source, _ in tasks} == {"mpich"}
    return sorted(replica for _, replicas in tasks for replica in replicas)


@needs_mpich
@pytest.mark.parametrize(
    ("options", "hosts"),
    [
        ("-n 2", [0, 0]),
        ("-n 1", [0, 0]),
        ("-n 2 -hosts a,b", [0, 0, 1, 1]),
        ("-n 4 -hosts a,b", [0, 1, 0, 1]),
        ("-n 3 -hosts a:2,b:1", [0, 0, 1]),  # The lone task joins.
    ],
)
@pytest.mark.slow
def test_mpich_makes_one_world(host, setenv, options, hosts):
    host.gpus(2)
    setenv(MASTER_ADDR="a")
    replicas = under_mpich(*options.split())
    assert [replica[:3] for replica in replicas] == [
        (rank, len(hosts), index) for rank, index in enumerate(hosts)
    ]
    assert len({replica[3:] for replica in replicas}) == 1


@needs_mpich
def test_mpich_jobs_on_one_host_get_ports_of_their_own():
    assert len({under_mpich("-n", 2)[0][4] for _ in range(3)}) > 1


@needs_mpich
def test_mpich_inside_a_worker_of_torchrun_wins():
    code = """
        from support.running import PROGRAMS, run
        inner = ["mpiexec.mpich", "-n", 3, sys.executable, "-c", "import pjrt_bridge as p; assert p.world_size() == 3"]
        print(pb.spawn(lambda rank: run(*inner).returncode, nprocs=2))
    """
    assert answer(code, env=variables("TORCHELASTIC_RUN_ID=x RANK=0 WORLD_SIZE=1")) == [0, 0]


def test_a_join_on_a_host_with_only_ipv6_meets_on_its_loopback():
    only_ipv6 = [
        *without_network(),
        "sh",
        "-c",
        'ip addr del 127.0.0.1/8 dev lo && exec "$@"',
        "sh",
    ]
    if not shutil.which("ip"):
        pytest.skip("iproute2 is not installed")
    assert ast.literal_eval(run(*only_ipv6, *WHERE, env=srun(1, [2])).stdout)[1][0][3] == "::1"

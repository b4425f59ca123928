"""A job inherits the variables of whatever launcher it was submitted from, but is not its task."""

import ast
import shlex
import shutil
import sys

import pytest

from support.hosts import srun
from support.running import COMMAND, answer, run

SHOW = "import pjrt_bridge as pb; print((pb.placement().source, pb.process_count()))"
PYTHON = shlex.join([sys.executable, "-c", SHOW])
ALONE = ("none", 1)
# What Slurm 22.05 sets for a batch script, over whatever was submitted.
BATCH = {
    "ENVIRONMENT": "BATCH", "SLURM_JOB_ID": "901", "SLURM_JOB_NUM_NODES": "2",
    "SLURMD_NODENAME": "node001", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0",
    "SLURM_GTIDS": "0",
}  # fmt: skip
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def under(daemon, script):
    """A command in which a process with the daemon's title starts the script, as Slurm's task."""
    task = shlex.join(["sh", "-c", f"export SLURM_TASK_PID=$$; {script}; :"])
    return ["bash", "-c", 'exec -a "$0" sh -c "$1; :"', daemon, task]


def placements(command, env):
    lines = run(*command, env=env).stdout.replace(")(", ")\n(").split("\n")
    return [ast.literal_eval(line) for line in lines if line]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (srun(5, [8]) | BATCH, ALONE),
        (srun(1, [1, 1], "old[1-2]") | BATCH, ALONE),
        (srun(2, [1, 1, 1]) | BATCH, ALONE),
        (srun(0, [8], PMI_RANK=0, PMI_SIZE=8, PALS_RANKID=0) | BATCH, ALONE),
        # The steps that a batch script starts.
        (BATCH | srun(0, [8], SLURM_GTIDS="0,1,2,3,4,5,6,7"), ("slurm", 8)),
        (BATCH | srun(0, [1, 1]), ("slurm", 2)),
        (BATCH | srun(1, [1, 1], SLURMD_NODENAME="node002", SLURM_GTIDS=1), ("slurm", 2)),
        (BATCH | srun(0, [1, 1], SLURM_JOB_NUM_NODES=1, SLURM_HET_SIZE=2), ("slurm", 2)),
    ],
)
def test_a_batch_script_is_told_from_a_step_by_its_variables(env, expected):
    assert answer(SHOW, env=env) == expected


@pytest.mark.parametrize(("step", "expected"), [("batch", ALONE), ("0", ("slurm", 2))])
def test_where_the_variables_fit_both_the_daemon_or_the_cgroup_decides(host, step, expected):
    env = srun(0, [1, 1]) | BATCH
    assert placements(under(f"slurmstepd: [901.{step}]", PYTHON), env) == [expected]
    host.write("proc/self/cgroup", f"0::/system.slice/slurmstepd.scope/job_901/step_{step}/user")
    assert answer(SHOW, env=env) == expected


@pytest.mark.parametrize(
    ("launcher", "source"),
    [
        (["mpirun.openmpi", "--oversubscribe", "-n", "2"], "mpi"),
        (["mpiexec.mpich", "-launcher", "fork", "-n", "2"], "mpich"),
        ([COMMAND, "run", "-n", "2", "--no-python"], "pjrt-bridge"),
        pytest.param(
            [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"],
            "torchrun",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow
def test_a_launcher_counts_only_if_it_ran_inside_the_job(tmp_path, free_port, launcher, source):
    if not shutil.which(launcher[0]):
        pytest.skip(f"{launcher[0]} is not installed")
    settings = AS_ROOT | {"PET_MASTER_PORT": str(free_port)}
    run(*launcher, "sh", "-c", f"env -0 > `mktemp -p {tmp_path}`", env=settings)
    saved = [file.read_text().split("\0")[:-1] for file in tmp_path.iterdir()]
    first, second = [dict(entry.split("=", 1) for entry in entries) for entries in saved]
    # Open MPI refuses to start among its own variables, and would ask Slurm for hosts.
    cleared = [f"-u{name}" for name in first if name.startswith("OMPI_") and name not in AS_ROOT]
    again = shlex.join(["env", "-uSLURM_JOB_ID", *cleared, *launcher, sys.executable, "-c", SHOW])
    job = under("slurmstepd: [901.batch]", f"{PYTHON}; {again}")
    assert placements(job, first | BATCH) == [ALONE, (source, 2), (source, 2)]
    step = under("slurmstepd: [4242.0]", PYTHON)
    assert placements(step, second | BATCH | srun(1, [3])) == [("slurm", 3)]


def test_a_pals_task_is_not_the_worker_that_submitted_its_job():
    task = {"PBS_JOBID": "7.pbs", "PALS_APID": "old", "PALS_RANKID": "0", "PMI_SIZE": "1"}
    task |= {"PALS_LOCAL_RANKID": "0", "PALS_LOCAL_SIZE": "1"}
    worker = answer("print(pb.spawn(lambda rank: dict(os.environ), nprocs=2)[0])", env=task)
    assert answer(SHOW, env=worker) == ("pjrt-bridge", 2)
    assert answer(SHOW, env=worker | {"PBS_JOBID": "8.pbs", "PALS_APID": "new"}) == ("pals", 1)


def test_pals_counts_only_if_it_ran_inside_the_pbs_job():
    env = {"PBS_JOBID": "7.pbs", "PALS_APID": "old", "PALS_RANKID": "1", "PMI_RANK": "1"}
    env |= {"PMI_SIZE": "2", "PALS_LOCAL_RANKID": "1", "PALS_LOCAL_SIZE": "2"}
    script = f"unset SLURM_TASK_PID; {PYTHON}; PALS_APID=new {PYTHON}"
    assert placements(under("/opt/pbs/sbin/pbs_mom", script), env) == [ALONE, ("pals", 2)]
    assert placements(under("palsd", script), env) == [("pals", 2)] * 2


@pytest.mark.parametrize(
    ("source", "job_name", "task"),
    [
        ("flux", "FLUX_JOB_ID", {"FLUX_TASK_RANK": "1", "FLUX_JOB_SIZE": "2",
                                 "FLUX_TASK_LOCAL_ID": "1", "FLUX_JOB_NNODES": "1"}),
        ("jsrun", "PMIX_NAMESPACE", {"JSM_NAMESPACE_RANK": "1", "JSM_NAMESPACE_SIZE": "2",
                                     "JSM_NAMESPACE_LOCAL_RANK": "1",
                                     "JSM_NAMESPACE_LOCAL_SIZE": "2"}),
    ],
)  # fmt: skip
def test_flux_and_jsrun_count_only_if_they_ran_inside_the_job(source, job_name, task):
    job = under("slurmstepd: [901.batch]", f"{PYTHON}; {job_name}=new {PYTHON}")
    assert placements(job, task | {job_name: "old"} | BATCH) == [ALONE, (source, 2)]


def test_ranks_that_the_user_gives_to_a_batch_job_count():
    env = BATCH | {"RANK": "1", "WORLD_SIZE": "2"}
    assert placements(under("slurmstepd: [901.batch]", PYTHON), env) == [("env", 2)]

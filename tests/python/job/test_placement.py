"""Reading other launchers' variables, and what spawn does under them."""

import pytest

from support.hosts import srun
from support.running import answer, python

TORCHRUN = {
    "TORCHELASTIC_RUN_ID": "none", "RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1",
    "LOCAL_WORLD_SIZE": "4", "GROUP_RANK": "1", "GROUP_WORLD_SIZE": "2",
}  # fmt: skip
SBATCH = {
    "SLURM_JOB_ID": "7",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_NTASKS": "8",
    "SLURM_JOB_NUM_NODES": "2",
}
VARIABLES = "lambda rank: [os.environ[n] for n in ('RANK', 'WORLD_SIZE', 'LOCAL_RANK', 'MASTER_ADDR', 'MASTER_PORT')]"


def mpi(rank, size, local_rank, local_size, daemon=0):
    """The variables that Open MPI 5 sets. Version 4 adds some."""
    values = {"RANK": rank, "SIZE": size, "LOCAL_RANK": local_rank, "LOCAL_SIZE": local_size}
    server = {"PMIX_SERVER_URI2": f"prterun-node1-329@0.{daemon};tcp4://127.0.0.1:60345"}
    return server | {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in values.items()}


def error_of(call, env):
    return answer(
        f"try: {call}\nexcept pb.InvalidArgumentError as error: print(repr(str(error)))", env=env
    )


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, ("none", 0, 1, 0, 1, 0)),
        ({"RANK": "3"}, ("none", 0, 1, 0, 1, 0)),
        ({"RANK": " 3\n", "WORLD_SIZE": "4"}, ("env", 3, 4, 3, 4, 0)),
        ({"RANK": "3", "WORLD_SIZE": "4", "MASTER_ADDR": "pod-0"}, ("env", 3, 4, 0, 1, 3)),
        (TORCHRUN, ("torchrun", 5, 8, 1, 4, 1)),
        (srun(1, [1, 1]) | TORCHRUN, ("torchrun", 5, 8, 1, 4, 1)),
        (srun(6, [2, 2, 2, 1], SLURM_STEP_TASKS_PER_NODE="2(x3),1"), ("slurm", 6, 7, 0, 1, 3)),
        (srun(5, [2, 2, 2, 1], SLURM_STEP_TASKS_PER_NODE="2(x3),1"), ("slurm", 5, 7, 1, 2, 2)),
        (srun(3, [4], RANK=0, WORLD_SIZE=4, LOCAL_RANK=0), ("slurm", 3, 4, 3, 4, 0)),
        (
            srun(1, [1, 1], RANK=5, WORLD_SIZE=8, LOCAL_RANK=1, LOCAL_WORLD_SIZE=4),
            ("env", 5, 8, 1, 4, 1),
        ),
        (SBATCH, ("none", 0, 1, 0, 1, 0)),
        (SBATCH | {"SLURM_STEP_ID": "4294967290"}, ("none", 0, 1, 0, 1, 0)),
        (srun(1, [1, 1]) | mpi(5, 8, 1, 4), ("mpi", 5, 8, 1, 4, 1)),
        (mpi(2, 3, 0, 1, 1) | {"OMPI_MCA_orte_num_nodes": "2"}, ("mpi", 2, 3, 0, 1, 1)),
        (mpi(2, 3, 0, 1, daemon=1), ("mpi", 2, 3, 0, 1, 1)),
        (mpi(2, 4, 1, 3, daemon=1), ("mpi", 2, 4, 1, 3, 1)),
        (mpi(2, 6, 0, 2, daemon=2), ("mpi", 2, 6, 0, 2, 1)),
        (mpi(2, 8, 0, 2) | {"OMPI_MCA_rmaps_base_mapping_policy": "node"}, ("mpi", 2, 8, 0, 2, 2)),
        (mpi(1, 4, 0, 2), ("mpi", 1, 4, 0, 2, 1)),
    ],
)
def test_the_innermost_launcher_gives_every_count(env, expected):
    code = """
        assert (pb.world_size(), pb.global_ordinal()) == (pb.process_count(), pb.process_index())
        print((pb.placement().source, pb.process_index(), pb.process_count(), pb.local_ordinal(),
               pb.local_process_count(), pb.host_index()))
    """
    assert answer(code, env=env) == expected


def test_a_launch_is_seen_late_and_then_fixed():
    code = """
        sizes = [pb.world_size()]
        os.environ["WORLD_SIZE"] = "4"
        sizes.append(pb.world_size())
        os.environ["RANK"] = "1"
        sizes.append(pb.world_size())
        del os.environ["WORLD_SIZE"]
        print([*sizes, pb.world_size()])
    """
    for padding in (0, 600):
        assert answer(code, env={f"PAD{n}": "x" for n in range(padding)}) == [1, 1, 4, 4]


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({"RANK": "4", "WORLD_SIZE": "4"}, "RANK"),
        ({"RANK": "0", "WORLD_SIZE": "four"}, "WORLD_SIZE"),
        ({"RANK": "0", "WORLD_SIZE": "99999999999"}, "WORLD_SIZE"),
        (TORCHRUN | {"WORLD_SIZE": ""}, "WORLD_SIZE"),
        (TORCHRUN | {"LOCAL_RANK": "4"}, "LOCAL_RANK"),
        ({"OMPI_COMM_WORLD_RANK": "0"}, "OMPI_COMM_WORLD_SIZE"),
        (srun(0, [2], SLURM_PROCID=2), "SLURM_PROCID"),
        (srun(0, [2], SLURM_STEP_NUM_TASKS=""), "SLURM_STEP_NUM_TASKS"),
        (srun(0, [2], SLURM_STEP_TASKS_PER_NODE="2(x3)"), "SLURM_STEP_TASKS_PER_NODE"),
    ],
)
def test_inconsistent_variables_are_named(env, named):
    assert error_of("pb.world_size()", env).startswith(f"INVALID_ARGUMENT: {named}")


@pytest.mark.parametrize(
    ("nodes", "first"),
    [
        ("node[001,007-015],host2", "node001"),
        ("a,b[1-2]", "a"),
        ("r[3-4]-n[08-09]", "r3-n08"),
        ("gpu[7].x", "gpu7.x"),
    ],
)
@pytest.mark.slow
def test_one_task_per_host_fans_out(nodes, first):
    workers = answer(f"print(pb.spawn({VARIABLES}, nprocs=2))", env=srun(1, [1, 1, 1], nodes))
    assert [worker[:4] for worker in workers] == [["2", "6", "0", first], ["3", "6", "1", first]]


@pytest.mark.parametrize(
    ("env", "world"),
    [
        (mpi(8, 9, 0, 1, daemon=1), 9),  # What is left over from a host of 8 joins.
        (mpi(2, 3, 0, 1, daemon=2), 6),
        (mpi(2, 3, 0, 1, daemon=3), 6),  # mpirun is on a host without tasks.
        (mpi(2, 3, 0, 1, daemon=0), 6),  # mpirun is on the last host.
    ],
)
def test_a_lone_mpi_task_fans_out_only_if_every_host_has_one(env, world):
    code = "print(pb.spawn(lambda rank: pb.world_size())[0])"
    assert answer(code, env=env | {"MASTER_ADDR": "node1", "CPU_NUM_DEVICES": "2"}) == world


@pytest.mark.slow
def test_a_steps_tasks_share_a_port_that_no_other_step_has():
    def port(task, **more):
        return answer(f"print(pb.spawn({VARIABLES}))", env=srun(task, [2, 1], **more))[0][4]

    assert port(0) == port(2)
    assert len({port(0), port(0, SLURM_STEP_ID=1), port(0, SLURM_JOB_ID=4243)}) == 3
    assert port(0, MASTER_PORT=1234) == "1234"


def test_other_tasks_join_in_place_and_leave_the_environment_as_it_was():
    code = f"""
        before = dict(os.environ)
        print((pb.spawn({VARIABLES}, nprocs=1)[0][:4], pb.spawn(lambda rank: os.getpid()) == [os.getpid()], os.environ == before))
    """
    assert answer(code, env=srun(2, [2, 1], MASTER_ADDR="head")) == (
        ["2", "3", "0", "head"],
        True,
        True,
    )


def test_a_join_refuses_other_counts_and_warns_of_options_that_cannot_apply():
    env = srun(0, [2])
    assert "nprocs=3 disagrees" in error_of("pb.spawn(abs, nprocs=3)", env)
    assert "devices selects 3" in error_of("pb.spawn(abs, devices=3)", env)
    warned = python(
        "pb.spawn(abs, timeout=5, tag_output=True, devices_per_process=2)", env=env
    ).stderr
    assert all(
        words in warned
        for words in ("Ignoring timeout, tag_output", "devices_per_process is ignored")
    )


def test_nprocs_corrects_a_guessed_local_count():
    env = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "MASTER_ADDR": "head"}
    code = "print(pb.spawn(lambda rank: os.environ['GROUP_RANK'], nprocs=4))"
    assert answer(code, env=env) == ["1"]


def test_a_launcher_inside_a_worker_wins():
    code = f"""
        from support.running import answer
        inner = lambda rank, env: answer("print(pb.world_size())", env=env)
        print([pb.spawn(inner, [env], 2)[0] for env in ({{}}, {srun(0, [3], SLURM_STEP_ID=1)})])
    """
    assert answer(code, env=srun(0, [1])) == [2, 3]


def test_a_bare_sbatch_shell_launches_here_and_warns_of_idle_hosts():
    done = python("print(pb.spawn(lambda rank: pb.world_size(), nprocs=2))", env=SBATCH)
    assert (done.stdout, "allocated 2 hosts" in done.stderr) == ("[2, 2]\n", True)


def test_an_address_that_nobody_names_is_an_error():
    assert "MASTER_ADDR" in error_of("pb.spawn(abs)", mpi(0, 2, 0, 1))
    assert "SLURM_STEP_NODELIST" in error_of("pb.spawn(abs)", srun(0, [1, 1], "node[1"))

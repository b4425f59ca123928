import os
import signal
import sys
import textwrap

import pytest
from jupyter_client.manager import start_new_kernel

from support.hosts import srun
from support.running import (
    COMMAND,
    DEADLINE,
    PROGRAMS,
    answer_of,
    background,
    python,
    run,
    together,
    without_network,
    write,
)
from support.workers import announced

pytestmark = pytest.mark.slow

IMPORTS = """
        import os, sys, torch, pjrt_bridge as pb
        from lightning import Fabric, Trainer
        from lightning.pytorch.callbacks import ModelCheckpoint
        from pjrt_bridge.integrations.lightning import FabricSpawnStrategy, LaunchEnvironment, SpawnStrategy
        from support import training
        from support.lightning_model import QUIET, Model, loader, with_fabric
"""


def last_line(code, **options):
    return python(IMPORTS + code, **options).stdout.splitlines()[-1]


def test_after_fit_the_caller_has_what_one_process_would(tmp_path):
    assert answer_of("lightning/like_one_process.py", cwd=tmp_path) == (5, 7, 5)


def test_optimizers_that_cannot_be_pickled_and_loaders_of_other_forms(tmp_path):
    assert answer_of("lightning/odd_optimizer_and_loaders.py", cwd=tmp_path) == 4


def test_weights_come_back_whatever_else_cannot(tmp_path):
    done = run(sys.executable, PROGRAMS / "lightning/unpicklable_parts.py", cwd=tmp_path)
    first, _, second = done.stdout.splitlines()[-3:]
    assert ("checkpoint's entry" in first, "of the callback" in first) == (True, True)
    assert "made a layer" in second


@pytest.mark.parametrize("count", [2, 3])
def test_cpu_processes_on_a_tpu_host_train_and_never_map_libtpu(host, monkeypatch, tmp_path, count):
    host.tpus("v3", 4)
    monkeypatch.delenv("TPU_LIBRARY_PATH")
    code = f"""
        class Watched(Model):
            def on_train_end(self):
                assert pb.device().platform == "cpu"
                assert "libtpu.so" not in open("/proc/self/maps").read()
        model = Watched()
        Trainer(strategy=SpawnStrategy(), devices={count}, **QUIET).fit(model, loader())
        training.check([training.weights_of(model)], 1)
        print("libtpu.so" in open("/proc/self/maps").read())
    """
    assert (
        last_line(code, prefix=without_network(), env={"PJRT_DEVICE": "TPU"}, cwd=tmp_path)
        == "False"
    )


def test_a_notebook_fits_twice_and_launches_fabric(tmp_path):
    cell = """
        class Cell(Model):
            pass
        pb.init()
        for count in (2, 3):
            model = Cell()
            Trainer(strategy=SpawnStrategy(), devices=count, **QUIET).fit(model, loader())
            training.check([training.weights_of(model)], 1)
        fabric = Fabric(strategy=FabricSpawnStrategy(), accelerator="cpu", devices=2)
        training.check([fabric.launch(lambda fabric: with_fabric(fabric))], 1)
    """
    manager, kernel = start_new_kernel(startup_timeout=120, cwd=tmp_path)
    try:
        reply = kernel.execute_interactive(textwrap.dedent(IMPORTS + cell), timeout=DEADLINE)
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]


def test_workers_that_already_run(tmp_path):
    assert answer_of("lightning/in_workers.py", cwd=tmp_path) is True


@pytest.mark.parametrize("launcher", ["run", "spawn in Slurm", "mpirun"])
def test_a_script_is_warned_of_separate_models_until_it_has_joined(
    launcher, tmp_path, monkeypatch, free_port
):
    script = [PROGRAMS / "lightning/unchanged.py"]
    spawning, joining = ([sys.executable, *script, word] for word in ("spawn", "integrated"))
    mpi = {
        "OMPI_COMM_WORLD_SIZE": "2",
        "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
        "MASTER_PORT": str(free_port),
    }
    tasks = {
        "run": [([COMMAND, "run", "-n", 2, *script], None)],
        "spawn in Slurm": [(spawning, srun(0, [1], "127.0.0.1"))],
        "mpirun": [
            (joining, mpi | {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_LOCAL_RANK": rank})
            for rank in "01"
        ],
    }
    monkeypatch.chdir(tmp_path)
    printed = "".join(together(tasks[launcher]))
    # Only under torchrun's variables is devices=2 enough.
    assert printed.count(f"[True, True, {launcher != 'run'}, False]") == 2


def test_pytorch_lightning_has_the_same_without_the_lightning_package(tmp_path):
    assert answer_of("lightning/other_package.py", cwd=tmp_path) == (5, 3)


def test_either_integration_checks_the_other_packages_trainer():
    code = """
        def work(rank):
            import pytest, pytorch_lightning
            with pytest.warns(RuntimeWarning, match="a model of its own") as warned:
                pytorch_lightning.Trainer(**QUIET)
            with pytest.raises(ValueError, match="pytorch_lightning.strategies.Strategy"):
                pytorch_lightning.Trainer(strategy=SpawnStrategy(), **QUIET)
            return sum("its own" in str(each.message) for each in warned)
        print(pb.spawn(work, nprocs=2))
    """
    assert last_line(code) == "[1, 1]"


def test_a_trainer_that_the_last_release_pickled_can_launch():
    code = """
        import copyreg, io, pickle
        from pjrt_bridge.integrations._lightning_private import _TrainerLauncher
        class LastRelease(pickle.Pickler):
            def reducer_override(self, obj):
                if not isinstance(obj, _TrainerLauncher):
                    return NotImplemented
                return copyreg._reconstructor, (_TrainerLauncher, object, None), vars(obj)
        trainer = Trainer(strategy=SpawnStrategy(), devices=2, **QUIET)
        LastRelease(file := io.BytesIO()).dump(trainer)
        opened = pickle.loads(file.getvalue())
        launcher = opened.strategy.launcher
        print(type(launcher) is type(trainer.strategy.launcher), launcher.launch(pb.world_size))
    """
    assert last_line(code) == "True 2"


def test_a_strategy_passes_on_stall_timeout_and_numa_binding():
    code = """
        import pytest
        for name in ("stall_timeout", "numa_binding"):
            strategy = FabricSpawnStrategy(**{name: "nonsense"})
            with pytest.raises(pb.InvalidArgumentError, match="nonsense"):
                Fabric(strategy=strategy, accelerator="cpu", devices=2).launch(lambda fabric: 0)
        print("checked")
    """
    assert last_line(code) == "checked"


def test_a_fork_has_the_rank_that_lightning_would_read():
    code = """
        def work(rank):
            from lightning.fabric.utilities.rank_zero import _get_rank, rank_zero_only
            return rank_zero_only.rank, _get_rank()
        print(pb.spawn(work, nprocs=2, accelerator="cpu", preload=["lightning"]))
    """
    assert last_line(code) == "[(0, 0), (1, 1)]"


def test_misuse_says_what_to_do():
    code = """
        import pytest
        with pytest.raises(TypeError, match="needs to be called with a function"):
            Fabric(strategy=FabricSpawnStrategy(), accelerator="cpu", devices=2).launch()
        with pytest.raises(pb.InvalidArgumentError, match="num_nodes=2"):
            Trainer(strategy=SpawnStrategy(), num_nodes=2, **QUIET).fit(Model(), loader())
        with pytest.raises(pb.InvalidArgumentError, match="XLAStrategy"):
            Trainer(strategy=SpawnStrategy(parallel_devices=[torch.device("xla", 0)]), **QUIET)
        print("refused")
    """
    assert last_line(code) == "refused"


@pytest.mark.parametrize("tasks", [[1, 1], [2]], ids=["fan out", "join"])
def test_under_slurm(tmp_path, free_port, tasks):
    script = write(tmp_path / "job.py", IMPORTS + f"""
        if __name__ == "__main__":
            model, trainer = Model(), Trainer(strategy=SpawnStrategy(), devices=2, num_nodes={len(tasks)}, **QUIET)
            trainer.fit(model, loader())
            training.check([training.weights_of(model)], 1)
            print(trainer.global_step, trainer.is_global_zero)
    """)  # fmt: skip
    step = [
        ([sys.executable, script], srun(task, tasks, "127.0.0.1", MASTER_PORT=free_port))
        for task in range(2)
    ]
    assert [printed.splitlines()[-1] for printed in together(step)] == ["5 True", "5 False"]


def test_slurm_requeue_saves_a_checkpoint_and_calls_scontrol(tmp_path):
    write(tmp_path / "bin/scontrol", '#!/bin/sh\necho "$2" > draft; mv draft "$1"').chmod(0o755)
    script = write(tmp_path / "job.py", IMPORTS + """
        import pathlib
        from support.workers import announce, await_file
        class Waits(Model):
            def on_train_epoch_end(self):
                announce(pathlib.Path(str(self.global_rank)))
                await_file(pathlib.Path("requeue"))
        if __name__ == "__main__":
            Trainer(strategy=SpawnStrategy(), devices=2, **QUIET).fit(Waits(), loader())
    """)  # fmt: skip
    env = srun(0, [1]) | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    with background(sys.executable, script, env=env, cwd=tmp_path) as caller:
        announced(tmp_path / "0", tmp_path / "1")
        caller.send_signal(signal.SIGUSR1)
        _, errors = caller.communicate(timeout=DEADLINE)
    assert caller.returncode == 0, errors
    assert announced(tmp_path / "requeue") == [4242]
    assert (tmp_path / "hpc_ckpt_1.ckpt").exists()

"""Real JAX on CPU. It would load a libtpu that is installed, so it runs with no network."""

import ast
import re
import shutil
import sys

import numpy as np
import pytest

from support import network
from support.hosts import srun
from support.running import (
    COMMAND,
    PROGRAMS,
    ROOT,
    answer,
    answer_of,
    run,
    together,
    without_network,
)

pytestmark = pytest.mark.slow

STEP = PROGRAMS / "cluster/jax_step.py"
ENV = {"JAX_PLATFORMS": "cpu", "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
MPIRUN = ["mpirun", "--oversubscribe", "-n", 2, sys.executable]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
needs_mpirun = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")


@pytest.fixture(scope="module")
def one_process(tmp_path_factory):
    path = tmp_path_factory.mktemp("jax") / "alone.npz"
    run(*without_network(), sys.executable, STEP, "alone", path, env=ENV)
    return np.load(path)


def assert_same_weights(path, one_process):
    saved = np.load(path)
    assert (one_process["counts"], saved["counts"]) == ("(1, 1, [0])", "(2, 4, [0, 1])")
    for name in ("first", "second"):
        np.testing.assert_allclose(saved[name], one_process[name], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("launcher", "style", "env"),
    [
        pytest.param([sys.executable], "spawn", {}, id="spawn"),
        pytest.param([COMMAND, "run", "-n", 2], "initialize", {"JAX_NUM_CPU_DEVICES": "2"}, id="run"),
        pytest.param(MPIRUN, "initialize", {"CPU_NUM_DEVICES": "2"}, id="mpirun", marks=needs_mpirun),
        pytest.param(MPIRUN, "spawn", {}, id="spawn in mpirun", marks=needs_mpirun),
        pytest.param([*TORCHRUN, "--nproc-per-node=2"], "spawn", {}, id="spawn in torchrun"),
    ],
)  # fmt: skip
def test_two_processes_of_two_devices_train_as_one_does(
    one_process, tmp_path, launcher, style, env
):
    run(*without_network(), *launcher, STEP, style, tmp_path / "out.npz", env=ENV | env)
    assert_same_weights(tmp_path / "out.npz", one_process)


def test_hosts_that_disagree_say_so_and_then_form_one_job():
    with network.hosts(2) as prefixes:
        first, second = together(
            (
                [*prefix, sys.executable, PROGRAMS / "cluster/jax_hosts.py", 2 - index],
                ENV | srun(index, [1, 1], network.address(0)),
            )
            for index, prefix in enumerate(prefixes)
        )
    for printed in (first, second):
        assert "host 0 started 2 workers for a world of 4, but host 1 started 1 worker" in printed
        assert printed.splitlines()[-1] == "[(4, [0, 1])]"


def test_faults_are_explained():
    printed = run(
        *without_network(), sys.executable, PROGRAMS / "cluster/jax_faults.py", env=ENV
    ).stdout
    expected = ["JAX owns", "KeyError: 'mine'", "returned different arrays", "made its backend"]
    for line, words in zip(printed.splitlines(), expected, strict=True):
        assert words in line


@pytest.mark.parametrize("accelerator", ["cuda", "xpu"])
def test_a_job_for_gpus_that_jax_cannot_use_fails(host, accelerator):
    host.gpus(2).intel_max_gpus(1)
    spawned, plain = answer_of(
        "gpu/jax_platform.py", accelerator, "spawn", "plain", prefix=without_network()
    )
    assert f"This job runs on {accelerator}, and JAX lacks a backend" in spawned
    assert re.match("(Unable to initialize|Unknown) backend", plain)


def test_the_users_own_platform_holds_only_without_the_integration(host):
    host.gpus(2)
    program = [sys.executable, PROGRAMS / "gpu/jax_platform.py", "cuda", "plain", "spawn", "late"]
    done = run(*without_network(), *program, env={"JAX_PLATFORMS": "cpu"})
    plain, spawned, late = ast.literal_eval(done.stdout)
    assert (plain, "JAX lacks a backend" in spawned) == ("cpu", True)
    assert "it computes on cpu, and the job on cuda" in late
    assert "Ignoring JAX_PLATFORMS=cpu" in done.stderr


def test_spawn_takes_free_devices():
    code = """
        import jax
        from pjrt_bridge.integrations.jax import spawn
        print(spawn(lambda index: jax.device_count(), nprocs=2, accelerator="cpu", devices="free"))
    """
    assert answer(code, prefix=without_network(), env=ENV) == [2, 2]


def test_the_example():
    command = [sys.executable, ROOT / "examples/jax_sharding.py"]
    done = run(*without_network(), *command, env=ENV)
    assert done.stdout.splitlines()[-1] == "slope 3.00 on 4 devices in 2 processes"
    assert "Exception ignored" not in done.stderr  # From JAX's hook in the collector, at the exit.

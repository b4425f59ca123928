import os
import re
import shutil
import signal
from pathlib import Path

import pytest

import pjrt_bridge as pb
from pjrt_bridge._launcher.control import ports
from support.hosts import DescribedHost
from support.running import run

TESTS = Path(__file__).parent

# Whatever job or machine the tests run in, they start from none.
for name in [*os.environ]:
    if re.match(
        "SLURM|PMI|MPI_|PALS_|FLUX_|JSM_|PET_|SM_|CROSS_|JOB_COMPLETION_|"
        "MEGASCALE_|SKIP_MEGASCALE_|TORCH_TPU_|TORCH_DEVICE_BACKEND_|SRUN_|PBS_|"
        "OMPI_|TORCHELASTIC_|TPU_|GCE_|MASTER_|LOCAL_|PJRT_(?!INC|BRIDGE_SYSROOT)|RANK$|WORLD_",
        name,
    ):
        del os.environ[name]
for name in ("CPU_NUM_DEVICES", "OMP_NUM_THREADS", "PYTHONUNBUFFERED"):
    os.environ.pop(name, None)
# A shell ignores some signals for a background job, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP):
    signal.signal(number, signal.SIG_DFL)
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["PYTHONPATH"] = str(TESTS)


@pytest.fixture(scope="session")
def cpu_package():
    import xla_plugins.xla_cpu_pjrt  # Here, so that the `gpu` tests run without it.

    return Path(xla_plugins.xla_cpu_pjrt.__path__[0])


@pytest.fixture(scope="session")
def pjrt_include(cpu_package):
    return cpu_package / "include"


@pytest.fixture(scope="session")
def build_fake(tmp_path_factory, pjrt_include):
    directory = tmp_path_factory.mktemp("fakes")

    def build(name):
        library = directory / f"{name}.so"
        if not library.exists():
            source = TESTS / "fake_plugin" / f"{name}.cc"
            run(
                "c++",
                "-std=c++17",
                "-shared",
                "-fPIC",
                f"-isystem{pjrt_include}",
                source,
                "-o",
                library,
            )
        return str(library)

    return build


@pytest.fixture
def fake_plugin(build_fake, tmp_path_factory):
    """A copy for each test, since a process remembers what it has loaded."""
    return shutil.copy(build_fake("fake_plugin"), tmp_path_factory.mktemp("plugin"))


@pytest.fixture
def host(tmp_path, monkeypatch, fake_plugin):
    """An empty described host. Its TPU plugin is the fake, so that libtpu loads only by choice."""
    described = DescribedHost(tmp_path / "host")
    monkeypatch.setenv("PJRT_BRIDGE_SYSROOT", str(described.root))
    monkeypatch.setenv("TPU_LIBRARY_PATH", fake_plugin)
    for runtime in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{runtime}_VISIBLE_DEVICES", raising=False)
    for name in [name for name in os.environ if re.match("ZE_|ONEAPI_|JAX_PLATFORM", name)]:
        monkeypatch.delenv(name)
    return described


@pytest.fixture
def setenv(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all


@pytest.fixture(autouse=True)
def on_cpu_unless_the_test_says(request, monkeypatch):
    """Keeps a machine's own accelerators out of the tests that are not about them."""
    if "host" not in request.fixturenames and not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("PJRT_DEVICE", "CPU")
    yield
    if pb.is_initialized():
        pb.shutdown()


@pytest.fixture
def free_port():
    with ports.reserve() as port:
        yield port

"""The real libtpu, which needs no chip for these. It is loaded only without a network."""

import re
import sys
from pathlib import Path

import pytest

import pjrt_bridge as pb
from pjrt_bridge._doctor.proof import PROGRAM
from support.hosts import DescribedHost
from support.running import ROOT, answer, run, without_network, write

LIBTPU = pb.discover()["tpu"].plugin
pytestmark = pytest.mark.skipif(LIBTPU is None, reason="libtpu is not installed")


@pytest.fixture
def host(host, monkeypatch, tmp_path):
    monkeypatch.delenv("TPU_LIBRARY_PATH")
    monkeypatch.setenv("TPU_LOG_DIR", str(tmp_path))
    return host


@pytest.mark.parametrize("count", [2, 3])
def test_cpu_workers_on_a_tpu_host_train_and_never_map_libtpu(host, tmp_path, count):
    host.tpus("v3", 4)
    script = write(tmp_path / "job.py", f"""
        import pjrt_bridge as pb
        from support import training

        def work(rank):
            assert pb.device().platform == "cpu"
            weights = training.ddp(rank)
            assert "libtpu.so" not in open("/proc/self/maps").read()
            return weights

        if __name__ == "__main__":
            assert pb.discover()["tpu"].plugin.endswith("libtpu.so")
            training.check(pb.spawn(work, nprocs={count}, accelerator="cpu"), {count})
            print("libtpu.so" in open("/proc/self/maps").read())
    """)  # fmt: skip
    assert (
        run(*without_network(), sys.executable, script, env={"PJRT_DEVICE": "TPU"}).stdout
        == "False\n"
    )


@pytest.mark.parametrize(
    ("generation", "kind", "devices", "variables", "bounds", "chips", "hosts"),
    [
        ("v4", "v4-8", "auto", {}, "2,2,1", [0, 1, 2, 3], ["localhost"]),
        ("v5e", "v5litepod-4", [2, 3], {}, "1,2,1", [2, 3], ["localhost"]),
        (
            "v4",
            "v4-16",
            "auto",
            {"TPU_HOST_BOUNDS": "1,1,2"},
            "2,2,2",
            [0, 1, 2, 3],
            ["127.0.0.1", "127.0.0.2"],
        ),
    ],
)
def test_libtpu_derives_the_mesh_that_we_meant(
    host, tmp_path, generation, kind, devices, variables, bounds, chips, hosts
):
    host.tpus(generation, 4)
    code = f"""
        import signal
        def start(rank):
            signal.signal(signal.SIGTERM, lambda *_: print("our handler ran"))
            try:
                pb.devices()
            except pb.Error as error:
                signal.raise_signal(signal.SIGTERM)
                return error.message
        print(pb.spawn(start, devices={devices!r}, log_dir=sys.argv[1]))
    """
    env = variables | {
        "TPU_ACCELERATOR_TYPE": kind,
        "TPU_WORKER_ID": "0",
        "TPU_WORKER_HOSTNAMES": ",".join(hosts),
    }
    failures = answer(code, tmp_path, prefix=without_network(), env=env)
    assert all("could not make a client" in failure for failure in failures)
    addresses = [f"{name}:{8476 + chip}" for name in hosts for chip in chips]
    shown = addresses if len(addresses) <= 4 else [*addresses[:2], "...", addresses[-1]]
    for rank, chip in enumerate(chips):
        log = (tmp_path / f"rank-{rank}.log").read_text()
        derived = dict(re.findall(r"--deepsea_(\w+)=(\S+)", log))
        assert derived == {
            "chips_per_host_bounds": "1,1,1",
            "host_bounds": bounds,
            "hal_included_devs": str(chip),
            "slice_builder_worker_port": str(8476 + chip),
            "slice_builder_worker_addresses": f"({len(addresses)})[{','.join(shown)}]",
        }
        assert "our handler ran" in log


def test_libtpu_counts_devices_as_we_do_and_compiles_the_doctors_program(
    tmp_path, pjrt_include, setenv
):
    # By topology: a host's generation and chips, and the hosts. libtpu counts v4's cores unfused.
    machines = {
        "v2:2x2": ("v2", 4, 1), "v3:2x2": ("v3", 4, 1), "v4:2x2x1": ("v4", 4, 2), "v5e:1x1": ("v5e", 1, 1),
        "v5p:2x2x1": ("v5p", 4, 1), "v6e:2x4": ("v6e", 8, 1), "v6e:4x4": ("v6e", 4, 4),
        "tpu7x:2x2x1": ("7x", 4, 1), "v5e:2x2": ("v5e", 4, 1),
    }  # fmt: skip
    package, tool = Path(pb.__file__).parent, tmp_path / "tpu_topology"
    core = next((package / "lib").glob("libpjrt_bridge.so*"))
    source = ROOT / "tests/embed/tpu_topology.cc"
    includes = [f"-I{package}/include", f"-isystem{pjrt_include}"]
    run("c++", "-std=c++17", *includes, source, core, f"-Wl,-rpath,{core.parent}", "-o", tool)
    env = {"TPU_LOG_DIR": str(tmp_path), "ALLOW_MULTIPLE_LIBTPU_LOAD": "1"}
    printed = run(*without_network(), tool, LIBTPU, PROGRAM, *machines, env=env).stdout
    ours = {}
    for topology, (generation, chips, factor) in machines.items():
        setenv(PJRT_BRIDGE_SYSROOT=DescribedHost(tmp_path / topology).tpus(generation, chips).root)
        ours[topology] = str(pb.discover()["tpu"].device_count * factor)
    assert dict(re.findall(r"devices (\S+) (\d+)", printed)) == ours
    assert printed.endswith("compiled\n")

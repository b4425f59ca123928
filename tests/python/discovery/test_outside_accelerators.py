"""Accelerators from an installed package, and from PJRT_NAMES_AND_LIBRARY_PATHS."""

import json
import shutil
import sys

import pytest

import pjrt_bridge as pb
from support.running import COMMAND, ROOT, answer, python, run, write

LISTED = "PJRT_NAMES_AND_LIBRARY_PATHS"
WORK = """
    import os, pjrt_bridge as pb
    def work(rank=0):
        return pb.device_type(), os.environ.get("NPU_CARD"), len(pb.devices()), pb.world_size()
    if __name__ == "__main__":
        print(work())
"""


def command_json(*words, status=0):
    return json.loads(run(COMMAND, *words, "--json", status=status).stdout)


@pytest.fixture(scope="module")
def vendor_site(tmp_path_factory, cpu_package):
    """Where pip has installed the vendor's package. Its plugin is a copy of the CPU's."""
    site = tmp_path_factory.mktemp("site")
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--target", site]
    run(sys.executable, "-m", "pip", "install", *options, ROOT / "tests/packages/npu")
    (site / "acme_npu/plugin.so").symlink_to(cpu_package / "xla_cpu_pjrt.so")
    return site


@pytest.fixture
def npu(host, vendor_site, tmp_path, setenv):
    for card in range(4):
        write(tmp_path / f"nodes/npu{card}", "")
    write(tmp_path / "job.py", WORK)
    setenv(ACME_NODES=tmp_path / "nodes", PYTHONPATH=f"{vendor_site}:{tmp_path}")
    return tmp_path


@pytest.mark.slow
def test_a_packages_accelerator_works_by_name_everywhere(npu):
    expected = [("NPU", "3", 1, 2), ("NPU", "1", 1, 2)]
    for options in ("devices='npu:3,npu:1'", "accelerator=' NPU', devices=[3, 1], preload=None"):
        assert answer(f"import job; print(pb.spawn(job.work, {options}))") == expected
    printed = run(COMMAND, "run", "--accelerator", "npu", "--devices", "3,1", npu / "job.py").stdout
    assert sorted(printed.splitlines(), reverse=True) == [*map(str, expected)]
    assert command_json("devices")["npu"]["device_count"] == 4
    found = command_json("doctor")["accelerators"]["npu"]
    assert (found["status"], found["facts"]["hardware"]) == ("ok", "4 x NPU 9000")
    assert "xpu, npu" in run(COMMAND, "doctor", "--accelerator", "ipu", status=2).stderr


def test_nothing_else_pays_for_the_look_up(npu):
    code = """
        pb.discover(), pb.resolve(), pb.resolve("cpu"), pb.device_type(), pb.spawn(abs)
        print({"acme_npu", "pjrt_bridge._installed"} & {*sys.modules} or None)
    """
    assert answer(code, env={LISTED: "not an entry"}) is None


def test_the_template_sees_a_preload_wake_the_packages_driver(npu):
    write(
        npu / "eager.py",
        "import os\nPID = os.getpid()\nNODE = open(os.environ['ACME_NODES'] + '/npu2')",
    )
    code = """
        import logging; logging.basicConfig(level="INFO")
        own = lambda rank: __import__("eager").PID == os.getpid()
        print(pb.spawn(own, nprocs=1, accelerator="npu", preload=["eager"]))
    """
    done = python(code)
    assert (done.stdout, "nodes/npu2 was opened" in done.stderr) == ("[True]\n", True)


def test_a_broken_package_is_a_finding_and_harms_nothing_else(npu, monkeypatch):
    monkeypatch.delenv("ACME_NODES")
    found = command_json("devices")
    assert "Cannot load the npu accelerator from acme_npu:Npu: KeyError" in found["npu"]["problem"]
    assert ("acme-npu" in found["npu"]["hint"], found["cpu"]["problem"]) == (True, None)
    assert command_json("doctor", "--accelerator", "npu", status=1)["accelerators"]["npu"]["hint"]


def test_two_packages_with_one_name_are_refused(npu, vendor_site):
    other = npu / "other-1.dist-info"
    shutil.copytree(next(vendor_site.glob("*.dist-info")), other)
    write(other / "METADATA", "Name: other\nVersion: 1")
    write(other / "entry_points.txt", "[pjrt_bridge.accelerators]\nnpu = other:Npu")
    assert "acme-npu, other" in command_json("devices")["npu"]["problem"]


@pytest.mark.slow
def test_a_listed_plugin_works_by_name_everywhere(host, tmp_path, cpu_package, setenv):
    plugin = cpu_package / "xla_cpu_pjrt.so"
    described = {"library_path": str(plugin), "create_options": {"cpu_device_count": 3}}
    write(tmp_path / "plugin.json", json.dumps(described))
    setenv(**{LISTED: f" Bare:{plugin}, described:{tmp_path}/plugin.json,\n"})
    code = "print(pb.spawn(lambda rank: (pb.device_type(), pb.device().id), devices='described:2,described:0'))"
    assert answer(code) == [("DESCRIBED", 2), ("DESCRIBED", 0)]
    done = run(COMMAND, "run", "--accelerator", "bare", write(tmp_path / "job.py", WORK))
    assert (done.stdout, "1 is assumed" in done.stderr) == ("('BARE', None, 1, 1)\n", True)
    assert command_json("devices")["bare"]["plugin"] == str(plugin)
    found = command_json("doctor")["accelerators"]["described"]
    assert (found["status"], "(3)" in found["facts"]["computation"]) == ("ok", True)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ("xpu", "name:path"),
        ("xpu:/a,xpu:/b", "each name once"),
        ("xpu:/gone.so", "no xpu plugin at /gone.so"),
        ("xpu:{json}", "Cannot read the plugin file"),
    ],
)
def test_a_bad_entry_is_an_error_that_names_it(setenv, tmp_path, entries, words):
    setenv(**{LISTED: entries.format(json=write(tmp_path / "bad.json", "{}"))})
    with pytest.raises(pb.Error, match=words):
        pb.resolve("xpu")

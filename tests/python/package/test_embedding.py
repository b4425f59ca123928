"""The core from C++: found by CMake outside the tree, and one runtime beside Python."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

import pjrt_bridge as pb
from support.running import COMMAND, ROOT, run

PACKAGE = Path(pb.__file__).parent
CORE = next(PACKAGE.glob("lib/libpjrt_bridge.so*"))
CMAKE = Path(sys.executable).with_name("cmake")


def build_example(tmp_path, *definitions):
    source = shutil.copytree(ROOT / "examples/embed", tmp_path / "embed")
    run(CMAKE, "-S", source, "-B", source / "build", *definitions)
    run(CMAKE, "--build", source / "build")
    return source / "build/embed"


@pytest.mark.slow
def test_the_example_builds_from_the_wheel_and_runs_as_ranks(tmp_path):
    program = build_example(
        tmp_path, f"-Dpjrt_bridge_DIR={run(COMMAND, '--cmake-dir').stdout.strip()}"
    )
    printed = run(program).stdout
    assert "rank 0 of 1: sum 10\nas expected, FAILED_PRECONDITION" in printed
    assert "main.cc:" in printed
    printed = run(COMMAND, "run", "-n", 3, "--exec", program).stdout
    assert sorted(re.findall(r"rank (\d) of 3: sum 10", printed)) == ["0", "1", "2"]


@pytest.mark.slow
def test_a_program_that_also_imports_the_module_has_one_runtime(tmp_path):
    setting = sysconfig.get_config_var
    python = [
        f"-I{sysconfig.get_path('include')}",
        f"-L{setting('LIBDIR')}",
        f"-L{setting('LIBPL')}",
    ]
    python += [f"-Wl,-rpath,{setting('LIBDIR')}", f"-lpython{setting('LDVERSION')}", "-rdynamic"]
    python += f"{setting('LIBS')} {setting('SYSLIBS')} {setting('LOCALMODLIBS') * (not setting('Py_ENABLE_SHARED'))}".split()
    own_copy = shutil.copy(CORE, tmp_path)  # As after a plain install: another file, one SONAME.
    source = ROOT / "tests/embed/one_runtime.cc"
    run(
        "c++",
        "-std=c++17",
        f"-I{PACKAGE}/include",
        source,
        own_copy,
        f"-Wl,-rpath,{tmp_path}",
        *python,
        "-o",
        tmp_path / "host",
    )
    code = "import pjrt_bridge as pb; assert pb.is_initialized(); pb.set_replication_devices(pb.devices())"
    env = {
        "PYTHONPATH": str(PACKAGE.parent),
        "PYTHONHOME": sys.base_prefix,
        "PJRT_BRIDGE_CPU_PLUGIN": pb.discover()["cpu"].plugin,
    }
    assert run(tmp_path / "host", code, env=env).stdout == "C++ sees world size 3\n"


@pytest.mark.parametrize(
    "header", sorted(path.name for path in ROOT.glob("csrc/include/pjrt_bridge/*"))
)
@pytest.mark.slow
def test_each_public_header_compiles_alone(header):
    flags = [
        "-std=c++17",
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        "-Werror",
        "-fsyntax-only",
        f"-I{PACKAGE}/include",
    ]
    assert run("c++", *flags, "-xc++", "-", input=f"#include <pjrt_bridge/{header}>\n").stderr == ""


def exported(library):
    lines = run(
        "nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library
    ).stdout
    return {re.sub(r"\[abi:\w+\]|\(.*", "", line) for line in lines.splitlines()}


def test_the_export_list():
    owners = {
        re.match(r"(?:\w+ (?:name )?for )?pjrt_bridge::((?:internal::)?\w+)", name)[1]
        for name in exported(CORE)
    }
    assert sorted(owners) == (ROOT / "tests/embed/exports.txt").read_text().split()
    assert exported(pb.native.__file__) == {"PyInit_native"}


def test_the_core_links_only_the_c_and_cxx_runtimes():
    needed = re.findall(r"NEEDED.*\[(?:lib)?([\w+]+)", run("readelf", "-d", CORE).stdout)
    assert {"stdc++"} <= set(needed) <= {"stdc++", "gcc_s", "c", "m", "dl", "pthread", "ld"}

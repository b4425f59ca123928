"""Stand-ins for the libraries that the oneAPI plugin links and that are not installed.

Level Zero's is tests/stand_ins/xpu. Those for oneMKL and MPI, which are large, are empty.
The SYCL runtime is real.
"""

import re
from pathlib import Path

from support.running import run

SOURCE = Path(__file__).parents[1] / "stand_ins/xpu/level_zero.cc"
LOADER = "libze_loader.so.1"
UNSUPPORTED = 0x78000003  # Level Zero's code for that.


def missing_libraries(plugin):
    return {*re.findall(r"(\S+) => not found", run("ldd", plugin).stdout)}


def build(plugin, directory):
    """Returns the variables that bring them in."""

    def link(library, *arguments, source=""):
        options = ["-shared", "-fPIC", "-w", f"-Wl,-soname,{library}", "-o", directory / library]
        run("c++", *options, *arguments, "-xc", "-", input=source)

    env = {"LD_LIBRARY_PATH": str(directory)}
    for library in missing_libraries(plugin):
        link(library)
    link(LOADER, "-std=c++17", SOURCE)
    undefined = {*re.findall(r"undefined symbol: (\w+)", run("ldd", "-r", plugin, env=env).stdout)}
    refusals = "".join(f"int {name}() {{ return {UNSUPPORTED}; }}\n" for name in undefined)
    link(LOADER, "-std=c++17", SOURCE, source=refusals)
    return env

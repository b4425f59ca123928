"""Empty stand-ins for the libraries that the ROCm plugin links, made from its own symbol tables."""

import re
from pathlib import Path

from support.running import run

REAL = Path("/opt/rocm")
SYSTEM = re.compile(r"lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)\.so|ld-linux")
HIP_ERROR_NO_DEVICE = 100


def libraries_of(plugin):
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", plugin).stdout)
    return [library for library in needed if not SYSTEM.match(library)]


def _versions_by_library(plugin):
    sections = run("readelf", "-V", "-W", plugin).stdout.split("File: ")[1:]
    return {section.split()[0]: re.findall(r"Name: (\S+)", section) for section in sections}


def build(plugin, directory):
    """Every function says that there is no device. The first library has the unversioned ones."""
    undefined = re.findall(r" U (\w+)@?(\S*)", run("nm", "-D", "-u", plugin).stdout)
    versions = _versions_by_library(plugin)
    for place, library in enumerate(libraries_of(plugin)):
        own = versions.get(library, [])
        names = {name: version for name, version in undefined if version in own}
        if place == 0:
            names |= {name: "" for name, version in undefined if not version}
        source = "".join(_definition(name) for name in names)
        options = ["-shared", "-fPIC", "-w", f"-Wl,-soname,{library}", "-o", directory / library]
        if own:
            script = directory / "versions.map"
            script.write_text("".join(_version_node(version, names) for version in own))
            options.append(f"-Wl,--version-script={script}")
        run("cc", "-xc", "-", *options, input=source)


def _definition(name):
    if name in ("hipGetErrorString", "hipGetErrorName"):
        return f'const char* {name}() {{ return "no device"; }}\n'
    return f"int {name}() {{ return {HIP_ERROR_NO_DEVICE}; }}\n"


def _version_node(version, names):
    members = "".join(f"{name};" for name in names if names[name] == version)
    return f"{version} {{ {members} }};\n"

"""Runs a command on a pretend NVIDIA host: `python -m support.stand_in_cuda DIRECTORY COMMAND...`

The plugin and its compiler are real. The driver is the stand-in in tests/stand_ins/cuda, whose GPUs
hold data and run no kernel. The command sees no CUDA but what pip has installed.
With --torch, the stand-ins for the runtime and NCCL are those that a CUDA build of torch needs.
"""

import argparse
import collections
import glob
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from support.hosts import DescribedHost

SOURCES = Path(__file__).parents[1] / "stand_ins/cuda"
DRIVER = {"libcuda.so.1": "driver.cc", "libnvidia-ml.so.1": "nvml.cc"}
FOR_PLUGIN = {"libcudart.so.13": "runtime.cc", "libcudnn.so.9": "runtime.cc"}
FOR_TORCH = {"libtorch_runtime.so": "torch_runtime.cc", "libtorch_nccl.so": "nccl.cc"}
GPU_COUNT = 4
PIP_CUDA = Path(sysconfig.get_path("purelib"), "nvidia/cu13")


def build(directory, for_torch=False):
    """Fills `directory` with the stand-ins and a described host that has their GPUs."""
    if (directory / "host").exists():
        return
    directory.mkdir(parents=True, exist_ok=True)
    header = next(PIP_CUDA.parent.glob("*/include/cuda.h"))  # CUDA 12 has another folder.
    for library, source in (DRIVER | (FOR_TORCH if for_torch else FOR_PLUGIN)).items():
        options = ["-std=c++17", "-shared", "-fPIC", f"-Wl,-soname,{library}"]
        if source.endswith("runtime.cc"):
            options += ["-Wl,--no-as-needed", directory / "libcuda.so.1"]
        command = ["c++", f"-isystem{header.parent}", SOURCES / source, *options]
        subprocess.run([*command, "-o", directory / library], check=True, timeout=180)
    DescribedHost(directory / "host").gpus(GPU_COUNT)


def events(log):
    """What the stand-ins have logged, each as the pid, the event and the GPU or rank."""
    lines = map(str.split, log.read_text().splitlines())
    return [(int(pid), event, int(number)) for pid, event, number in lines]


def gpus_by_pid(log):
    """Each process that woke the driver, and the GPUs where it has a context or memory."""
    used = collections.defaultdict(set)
    for pid, event, gpu in events(log):
        used[pid] |= {gpu} if event in ("context", "memory") else set()
    return dict(used)


def hide(pattern):
    for path in map(Path, glob.glob(str(pattern))):
        over = ["-t", "tmpfs", "none"] if path.is_dir() else ["--bind", "/dev/null"]
        subprocess.run(["mount", "-n", *over, path], check=True, timeout=60)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--without", action="append", default=[], help="files to hide, as a glob")
    parser.add_argument("--torch", action="store_true")
    parser.add_argument("--entered", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("directory", type=lambda text: Path(text).resolve())
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    directory = arguments.directory
    if not arguments.entered:
        build(directory, arguments.torch)
        unshare = ["unshare", "-m" if os.geteuid() == 0 else "-rm"]
        os.execvp(
            "unshare", [*unshare, sys.executable, "-m", __spec__.name, "--entered", *sys.argv[1:]]
        )
    for pattern in ["/usr/local/cuda*", "/opt/cuda*", *arguments.without]:
        hide(pattern)
    os.environ.update(
        PJRT_BRIDGE_SYSROOT=str(directory / "host"),
        STAND_IN_GPUS=str(GPU_COUNT),
        LD_LIBRARY_PATH=str(directory),
        # Or pip's would be loaded, by their full paths.
        LD_PRELOAD=" ".join(FOR_TORCH) if arguments.torch else "libcudart.so.13",
    )
    os.execvp(arguments.command[0], arguments.command)


if __name__ == "__main__":
    main()

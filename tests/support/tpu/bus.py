"""A pretend PCI bus that is good enough for the real libtpu.

On it libtpu chooses its chips, checks its mesh and opens the chips' nodes. The nodes are plain
files, so it stops at its first ioctl.
"""

import dataclasses
import sys
from pathlib import Path

import pytest

from support.hosts import TPUS, DescribedHost
from support.running import run, without_network

# libtpu finds no chip without the right one.
SUBSYSTEM_IDS = {"v5e": "0x00af", "v5p": "0x00ad", "v6e": "0x00d1", "7x": "0x00f2"}
MODES = {"usable": 0o666, "read-only": 0o444, "forbidden": 0o000}


@dataclasses.dataclass
class Function:
    address: str
    group: int
    state: str = "usable"  # Of its node: one of MODES, or "missing".
    numa_node: int = 0

    @property
    def node(self):
        return f"/dev/vfio/{self.group}"


@dataclasses.dataclass
class Bus:
    generation: str
    chips: list[list[Function]]  # In the order of their addresses.
    stranger: Function | None = None  # A network card that is bound to VFIO too.

    @classmethod
    def of(cls, generation, groups):
        width = 2 if generation == "7x" else 1
        functions = [
            Function(f"0000:00:{4 + unit // width:02x}.{unit % width}", group)
            for unit, group in enumerate(groups)
        ]
        return cls(generation, [functions[n : n + width] for n in range(0, len(groups), width)])

    @property
    def functions(self):
        return [function for chip in self.chips for function in chip]

    def build(self, root):
        host = DescribedHost(root)
        host.write("dev/vfio/vfio")
        for function in self.functions:
            _attach(host, function, TPUS[self.generation][0], SUBSYSTEM_IDS[self.generation])
        if self.stranger:
            _attach(host, self.stranger, "0x0042", "0x0058")


def _attach(host, function, device, subsystem):
    folder = f"sys/devices/pci{function.address[:7]}/{function.address}"
    group = f"sys/kernel/iommu_groups/{function.group}"
    files = {
        "vendor": "0x1ae0",
        "subsystem_vendor": "0x1ae0",
        "device": device,
        "subsystem_device": subsystem,
        "class": "0xff0000",
        "revision": "0x00",
        "numa_node": str(function.numa_node),
    }
    for name, text in files.items():
        host.write(f"{folder}/{name}", text)
    host.link(f"{folder}/iommu_group", f"/{group}")
    host.link(f"{folder}/driver", "/sys/bus/pci/drivers/vfio-pci")
    for parent in ("sys/bus/pci/devices", "sys/bus/pci/drivers/vfio-pci", f"{group}/devices"):
        host.link(f"{parent}/{function.address}", f"/{folder}")
    host.write(f"{group}/reserved_regions", "0x00000000fee00000 0x00000000feefffff msi")
    if function.state != "missing":
        host.write(function.node[1:]).chmod(MODES[function.state])


def on_bus(root, held=""):
    """A command prefix: no network, no other process, and the bus built at `root` for /sys and /dev.

    Another process keeps the node `held` open, if one is named.
    """
    isolated = [*without_network(), "unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
    return [*isolated, sys.executable, "-IS", Path(__file__).with_name("enter.py"), root, held]


def skip_unless_mountable():
    if run(*without_network(), "unshare", "-mpf", "--mount-proc", "true", status=None).returncode:
        pytest.skip("cannot make a mount namespace")

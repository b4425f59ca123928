"""Plans every mode on random hosts under argv[1], and has torch.numa judge each plan."""

import collections
import os
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.numa import binding

import pjrt_bridge as pb
from support.hosts import DescribedHost


def describe(seed):
    """Makes a host, and points both us and torch at it. Returns a number of workers."""
    draw = random.Random(seed)
    host = DescribedHost(Path(sys.argv[1], str(seed)))
    nodes, cores, threads = draw.choice([1, 2, 4]), draw.randint(1, 7), draw.randint(1, 2)
    host.numa(nodes, cores, threads, draw.randint(1, 2), draw.randint(1, 4))
    count = draw.randint(1, 6)
    host.gpus_on_nodes(*(draw.randrange(-1, nodes) for _ in range(count)))
    kept = draw.choice([1, 1, 0.8, 0.4])
    allowed = {cpu for cpu in range(nodes * cores * threads) if draw.random() < kept} or {0}
    host.affinity(allowed)

    os.environ["PJRT_BRIDGE_SYSROOT"] = str(host.root)
    binding.open = lambda path: Path(f"{host.root}{path}").open()  # noqa: SIM115
    binding.os = SimpleNamespace(
        path=os.path,
        listdir=lambda path: [entry.name for entry in Path(f"{host.root}{path}").iterdir()],
        sched_getaffinity=lambda pid: allowed,
    )
    torch.cuda.device_count = lambda: count
    torch.cuda.get_device_properties = lambda index: SimpleNamespace(
        pci_domain_id=0, pci_bus_id=index, pci_device_id=0
    )
    return draw.randint(1, count)


def by_torch(mode, nprocs):
    options = binding.NumaOptions(mode)
    try:
        cpus = [
            sorted(binding._get_logical_cpus_to_bind_to(gpu_index=index, numa_options=options))
            for index in range(nprocs)
        ]
    except (RuntimeError, ValueError, ZeroDivisionError):
        return None
    return cpus if all(cpus) else None


def by_us(mode, nprocs):
    try:
        return pb.native._plan_launch("run", "cuda", "auto", nprocs, None, {}, mode).worker_cpus
    except pb.FailedPreconditionError:
        return None


outcomes = collections.Counter()
for seed in range(int(sys.argv[2])):
    nprocs = describe(seed)
    for mode in binding.AffinityMode:
        ours, theirs = by_us(mode.value, nprocs), by_torch(mode, nprocs)
        # For a socket, torch fails if any node of the host has no allowed CPU. We need not.
        if theirs or mode.value != "socket":
            assert ours == theirs, (seed, mode, ours, theirs)
            outcomes[mode.value if theirs else "refused"] += 1
print(dict(outcomes))

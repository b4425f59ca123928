"""Machines described in a directory, for PJRT_BRIDGE_SYSROOT, and schedulers' variables."""

# By generation: PCI device id, subsystem id, and whether its nodes are VFIO groups.
TPUS = {
    "v2": ("0x0027", "0x004e", False),
    "v3": ("0x0027", "0x004f", False),
    "v4": ("0x005e", "0x0000", False),
    "v5e": ("0x0063", "0x0000", True),
    "v5p": ("0x0062", "0x0000", True),
    "v6e": ("0x006f", "0x0000", True),
    "7x": ("0x0076", "0x0000", True),
}


class DescribedHost:
    def __init__(self, root):
        self.root = root
        root.mkdir()

    def write(self, path, text=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text + "\n")
        return file

    def link(self, path, target):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).symlink_to(target)

    def pci(self, address, **files):
        for name, text in files.items():
            self.write(f"sys/bus/pci/devices/{address}/{name}", text)

    def tpus(self, generation, chips):
        device, subsystem, vfio = TPUS[generation]
        self.pci("0000:00:03.0", vendor="0x1ae0", device="0x0042")  # Google's network card.
        functions = 2 if generation == "7x" else 1
        for unit in range(chips * functions):
            address = f"0000:00:{4 + unit // functions:02x}.{unit % functions}"
            self.pci(address, vendor="0x1ae0", device=device, subsystem_device=subsystem)
            group = 8 + unit  # From 8, so that sorting them as text goes wrong.
            self.link(f"sys/bus/pci/devices/{address}/iommu_group", f"../iommu_groups/{group}")
            self.write(f"dev/vfio/{group}" if vfio else f"dev/accel{unit}")
        self.write("dev/vfio/vfio")
        return self

    def gpus(self, count):
        for index in range(count):
            minor = count - index  # Neither the index, nor from 0.
            self.write(
                f"proc/driver/nvidia/gpus/0000:{index:02x}:00.0/information",
                f"Model: \t\t NVIDIA H100\nGPU UUID: \t {gpu_uuid(index)}\n"
                f"Bus Location: \t 0000:{index:02x}:00.0\nDevice Minor: \t {minor}\nGPU Excluded:\t No",
            )
            self.write(f"dev/nvidia{minor}")
        self.write("dev/nvidiactl")
        self.write("dev/nvidia-uvm")
        return self

    def amd_gpus(self, count, target=90402):
        nodes = "sys/class/kfd/kfd/topology/nodes"
        self.write(f"{nodes}/0/properties", "cpu_cores_count 96\nsimd_count 0")
        for index in range(count):
            properties = {
                "simd_count": 1216,
                "gfx_target_version": target,
                "location_id": (index + 1) << 8,
                "domain": 0,
                "drm_render_minor": 128 + 8 * index,
                "unique_id": int(amd_uuid(index)[4:], 16),
            }
            lines = [f"{name} {value}" for name, value in properties.items()]
            self.write(f"{nodes}/{index + 1}/properties", "\n".join(lines))
            self.write(f"{nodes}/{index + 1}/gpu_id", str(5000 + index))
            self.write(f"dev/dri/renderD{properties['drm_render_minor']}")
        self.write("dev/kfd")
        return self

    def intel_gpu(self, address, device="0xe20b", driver="xe", tiles=1):
        """By default an Arc B580. Its nodes are numbered in the order of these calls."""
        index = len([*self.root.glob("sys/class/drm/card*")])
        card, render = f"card{index}", f"renderD{128 + index}"
        directory = f"sys/bus/pci/devices/{address}"
        self.pci(address, vendor="0x8086", device=device, **{"class": "0x030000"})
        self.link(f"{directory}/driver", f"../../drivers/{driver}")
        for node in (card, render):
            self.link(f"{directory}/drm/{node}/device", "../..")
            self.link(f"sys/class/drm/{node}", f"../../bus/pci/devices/{address}/drm/{node}")
            self.write(f"dev/dri/{node}")
        for tile in range(tiles):
            place = f"tile{tile}/gt0" if driver == "xe" else f"drm/{card}/gt/gt{tile}"
            self.write(f"{directory}/{place}/id", str(tile))
        return self

    def intel_max_gpus(self, count):
        """Data Center GPU Max 1550s, which have two tiles each."""
        for index in range(count):
            self.intel_gpu(f"0000:{index + 1:02x}:00.0", "0x0bd5", "i915", tiles=2)
        return self

    def intel_graphics(self):
        """A Meteor Lake processor's, whose second "gt" is for video."""
        return self.intel_gpu("0000:00:02.0", "0x7d55", "i915", tiles=2)

    def numa(self, nodes, cores, threads=1, nodes_per_socket=1, cores_per_cache=None):
        """`nodes` NUMA nodes of `cores` cores each. As on x86, the second threads come last."""
        total, per_cache = nodes * cores, cores_per_cache or cores

        def listed(first, count):
            starts = range(first, total * threads, total)
            return ",".join(f"{n}-{n + count - 1}" if count > 1 else str(n) for n in starts)

        for name in ("possible", "online"):
            self.write(f"sys/devices/system/node/{name}", f"0-{nodes - 1}")
        for node in range(nodes):
            self.write(f"sys/devices/system/node/node{node}/cpulist", listed(node * cores, cores))
        for cpu in range(total * threads):
            core, directory = cpu % total, f"sys/devices/system/cpu/cpu{cpu}"
            node, within = divmod(core, cores)
            before = within % per_cache
            sharing = listed(core - before, min(per_cache, cores - within + before))
            self.write(f"{directory}/topology/physical_package_id", str(node // nodes_per_socket))
            self.write(f"{directory}/topology/thread_siblings_list", listed(core, 1))
            caches = [("1", "Data", listed(core, 1)), ("3", "Unified", sharing)]
            for index, cache in enumerate(caches):
                for name, text in zip(("level", "type", "shared_cpu_list"), cache, strict=True):
                    self.write(f"{directory}/cache/index{index}/{name}", text)
        return self.affinity(range(total * threads))

    def affinity(self, cpus):
        self.write("proc/self/status", "Cpus_allowed_list:\t" + ",".join(map(str, cpus)))
        return self

    def gpus_on_nodes(self, *nodes):
        """An NVIDIA GPU on each of these NUMA nodes."""
        for index, node in enumerate(nodes):
            self.pci(f"0000:{index:02x}:00.0", numa_node=str(node))
        return self.gpus(len(nodes))

    def computing(self, uuid, *pids):
        """Has the fake NVML report these processes on a device such as GPU-001 or MIG-100."""
        self.write(f"nvml/{uuid}", " ".join(map(str, pids)))
        for pid in pids:
            self.write(f"proc/{pid}/comm", "python")

    def holder(self, pid, node, *command):
        self.link(f"proc/{pid}/fd/7", node)
        self.write(f"proc/{pid}/cmdline", "\0".join([*command, ""]))


def gpu_uuid(index):
    return f"GPU-9e8d{index}5e3-aaaa-bbbb"


def amd_uuid(index):
    return f"GPU-f0a1b2c3d4e5f6{index:02x}"


def srun(task, tasks_per_node, nodes="node[001-009]", **more):
    """The variables that srun gives one task of a step, as its manual lists them."""
    places = [(node, local) for node, count in enumerate(tasks_per_node) for local in range(count)]
    variables = {
        "SLURM_JOB_ID": 4242,
        "SLURM_JOB_NUM_NODES": len(tasks_per_node),
        "SLURM_STEP_ID": 0,
        "SLURM_PROCID": task,
        "SLURM_NTASKS": len(places),
        "SLURM_NODEID": places[task][0],
        "SLURM_LOCALID": places[task][1],
        "SLURM_STEP_NUM_TASKS": len(places),
        "SLURM_STEP_NUM_NODES": len(tasks_per_node),
        "SLURM_STEP_NODELIST": nodes,
        "SLURM_STEP_TASKS_PER_NODE": ",".join(map(str, tasks_per_node)),
    }
    return {name: str(value) for name, value in {**variables, **more}.items()}

"""Hosts and requests for libtpu to judge, and what should come of each."""

import dataclasses
import random

from support.tpu.bus import Bus, Function

# By generation: the chips that a host may have, its type's name, and how much that counts per chip.
HOSTS = {
    "v5e": ([1, 4, 8, 8], "v5litepod", 1),
    "v5p": ([4], "v5p", 2),
    "v6e": ([1, 4, 8, 8], "v6e", 1),
    "7x": ([1, 4, 4, 4], "tpu7x", 2),
}
GRIDS = {1: "1,1,1", 4: "2,2,1", 8: "2,4,1"}
LAUNCHES, JOINS = ["spawn", "run"], ["srun", "torchrun"]


@dataclasses.dataclass
class Case:
    bus: Bus
    visible: list[Function]  # What the variables should leave, in order.
    variables: dict[str, str] = dataclasses.field(default_factory=dict)
    entry: str = "spawn"  # One of LAUNCHES or JOINS, or "init".
    devices: list[int] | None = None  # None for "auto".
    per_process: int = 1
    host_count: int = 1  # Of the slice that the host belongs to.
    host_index: int = 0
    held: Function | None = None  # By another process.

    @property
    def indices(self):
        return list(range(len(self.visible))) if self.devices is None else self.devices

    @property
    def chosen(self):
        return [self.visible[index] for index in self.indices]

    @property
    def shares(self):
        size = len(self.chosen) if self.entry == "init" else self.per_process
        return [self.chosen[first : first + size] for first in range(0, len(self.chosen), size)]

    @property
    def joins_slice(self):
        return self.host_count > 1 and len(self.indices) == len(self.bus.functions)

    def is_possible(self):
        if not self.indices or max(self.indices) >= len(self.visible):
            return False
        if self.held in self.chosen or len(self.chosen) % self.per_process:
            return False
        return all(map(self._is_block, [self.chosen, *self.shares]))

    def _is_block(self, functions):
        chips = [chip for chip in self.bus.chips if any(each in chip for each in functions)]
        whole = sum(map(len, chips)) == len(functions)
        return len(functions) == 1 or (whole and len(chips) in (1, 2, 4, 8))

    def platform_variables(self):
        """What libtpu would otherwise ask cloud metadata for."""
        _, name, per_chip = HOSTS[self.bus.generation]
        return {
            "TPU_ACCELERATOR_TYPE": f"{name}-{len(self.bus.chips) * per_chip * self.host_count}",
            "TPU_WORKER_ID": str(self.host_index),
            "TPU_WORKER_HOSTNAMES": ",".join(f"127.0.0.{n + 1}" for n in range(self.host_count)),
        }


def random_case(generation, seed):
    rng = random.Random(f"{generation} {seed}")
    bus = _random_bus(rng, generation)
    variables, masked = _random_mask(rng, bus)
    case = Case(bus, [function for function in masked if function.state == "usable"], variables)
    _add_presets(rng, case)
    _add_request(rng, case, [*LAUNCHES, "init", rng.choice(JOINS)][seed % 4])
    return case


def _random_bus(rng, generation):
    count, width = rng.choice(HOSTS[generation][0]), 2 if generation == "7x" else 1
    slots = [f"0000:{bus:02x}:{slot:02x}" for bus in (0, 0x3B, 0xC0) for slot in range(4, 12)]
    groups = rng.sample(range(rng.choice([count * width + 1, 24, 130])), count * width + 1)
    chips = []
    for slot in sorted(rng.sample(slots, count)):
        numa_node = rng.randrange(2)
        chips.append(
            [Function(f"{slot}.{n}", groups.pop(), "usable", numa_node) for n in range(width)]
        )
    bus = Bus(generation, chips, rng.choice([None, Function("0000:00:03.0", groups.pop())]))
    fault = rng.random()
    if fault < 0.25:  # A container that was given some of the chips.
        for chip in rng.sample(chips, count // 2):
            for function in chip:
                function.state = "missing"
    elif fault < 0.45:
        rng.choice(bus.functions).state = rng.choice(["missing", "forbidden", "read-only"])
    return bus


def _random_mask(rng, bus):
    """Variables, and the functions that they name."""
    chips = (
        bus.chips if bus.generation == "7x" else sorted(bus.chips, key=lambda chip: chip[0].node)
    )
    chips = [[each for each in chip if each.state in ("usable", "read-only")] for chip in chips]
    everything = [function for chip in chips for function in chip]
    numbered = [chip for chip in chips if chip and chip[0].address.endswith(".0")]
    form = rng.choice(["none", "none", "empty", "chips", "chips", "devices", "paths", "surplus"])
    if form == "none" or not numbered:
        return {}, everything
    if form == "empty":
        return {"TPU_VISIBLE_CHIPS": rng.choice(["", " "])}, everything
    if form == "surplus":
        return {"TPU_VISIBLE_CHIPS": "0,1,2,3,4,5,6,7"}, [f for chip in numbered for f in chip]

    count = min(rng.choice([1, 2, 3, 4, 4, 8, 8]), len(numbered))
    indices = rng.sample(range(len(numbered)), count)
    named = [function for index in indices for function in numbered[index]]
    entries = [function.node for function in named] if form == "paths" else map(str, indices)
    text = rng.choice([",", ",", ", "]).join(entries) + rng.choice(["", "", ","])
    by_rank = ["TPU_VISIBLE_DEVICE_PATHS", "TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES"]
    variable, *outranked = by_rank[["paths", "chips", "devices"].index(form) :]
    return {variable: text} | {name: "0" for name in outranked if rng.random() < 0.3}, named


def _add_presets(rng, case):
    """The variables that GKE, Kaggle or Colab sets, or that an earlier job left in the shell."""
    count = len(case.bus.chips)
    source = rng.choice(["none", "none", "gke", "gke", "kaggle", "colab", "earlier job"])
    if source == "gke":
        hosts, topology, torus = "1,1,1", GRIDS[count].replace(",", "x"), {}
        if count == 4 and case.bus.generation in ("v5p", "7x"):
            case.host_count, hosts, topology = 32, "2,2,8", "4x4x8"
            twisted = rng.choice(["true", "false"])
            torus = {"TOPOLOGY_WRAP": "true,true,true", "TOPOLOGY_ALT": twisted}
            case.variables["ENABLE_ICI_RESILIENCY"] = "true"
        elif count == 4:
            case.host_count, hosts, topology = 64, "8,8,1", "16x16"
            torus = {"TOPOLOGY_WRAP": "true,true,false"}
        case.host_index = rng.randrange(case.host_count)
        for name, value in {
            "HOST_BOUNDS": hosts,
            "CHIPS_PER_HOST_BOUNDS": GRIDS[count],
            **torus,
        }.items():
            case.variables |= {f"TPU_{name}": value, name.removeprefix("TOPOLOGY_"): value}
        case.variables |= {
            "TPU_TOPOLOGY": topology,
            "TPU_RUNTIME_METRICS_PORTS": ",".join(str(8431 + n) for n in range(count)),
        }
        if rng.random() < 0.5:
            addresses = ",".join(f"127.0.0.{n + 1}:8471" for n in range(case.host_count))
            case.variables |= {"TPU_PROCESS_ADDRESSES": addresses, "TPU_PROCESS_PORT": "8471"}
    elif source == "kaggle":
        case.variables |= {
            "TPU_PROCESS_ADDRESSES": "local",
            "TPU_CHIPS_PER_HOST_BOUNDS": GRIDS[count],
        }
    elif source == "colab":
        case.variables |= {"TPU_HOST_BOUNDS": "1,1,1", "TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1"}
    elif source == "earlier job":
        case.variables |= {
            "TPU_PROCESS_BOUNDS": "1,1,1",
            "TPU_CHIPS_PER_PROCESS_BOUNDS": rng.choice(["1,1,1", "1,2,1"]),
            "CLOUD_TPU_TASK_ID": "0",
        }


def _add_request(rng, case, entry):
    case.entry = entry
    visible, width = len(case.visible), len(case.bus.chips[0])
    kind = rng.random()
    if kind < 0.15:  # Any devices at all, which is often impossible.
        case.devices = rng.sample(range(visible + 1), rng.randint(1, visible + 1))
    elif kind < 0.75 and visible >= width:  # A count that can be formed, of chips in any order.
        count = rng.choice([n for n in (1, 2, 2, 4, 4, 8) if n * width <= visible])
        chips = rng.sample(range(visible // width), count)
        case.devices = [chip * width + core for chip in chips for core in range(width)]
        if rng.random() < 0.15:
            case.devices = case.devices[-1:]
    if entry == "spawn":
        case.per_process = rng.choice(
            [n for n in (1, 1, 2, 2, 4, 8) if n <= max(len(case.indices), 1)]
        )
    # A launcher's only task on a host joins nothing, and a task that sees one device keeps it.
    if entry in JOINS and min(len(case.indices), visible) < 2:
        case.entry = "init"
    if entry not in JOINS and case.visible and rng.random() < 0.3:
        case.held = rng.choice(case.visible)

"""The plain values that the core's answers become."""

from collections.abc import Sequence
from dataclasses import dataclass, field

# Changes to an environment. None removes the variable.
EnvironmentChanges = dict[str, str | None]


@dataclass(frozen=True)
class Chip:
    kind: str
    address: str


@dataclass(frozen=True)
class Availability:
    """What one accelerator offers on this host. `device_count` is what is usable now."""

    device_count: int = 0
    chips: Sequence[Chip] = ()
    plugin: str | None = None
    problem: str | None = None
    hint: str | None = None


@dataclass(frozen=True)
class Selection:
    """The devices that a request comes to on this host, and the processes that they make."""

    accelerator: str
    devices: tuple[int, ...]
    process_count: int
    devices_per_process: int


@dataclass(frozen=True)
class Placement:
    """A process's place in its job. `source` names the launcher that every field comes from."""

    source: str
    process_index: int
    process_count: int
    local_process_index: int
    local_process_count: int
    host_index: int
    host_count: int
    devices_per_process: int


@dataclass(frozen=True)
class AcceleratorProfile:
    """Private. The fields are those of AcceleratorProfile in accelerator.h."""

    variables: list[str]
    facts: dict[str, str]
    conflict: tuple[str, str] | None  # A problem and its remedy.
    device_labels: list[str]
    torch_device: str
    torch_backend: str
    torch_runtime: str
    jax_platform: str


@dataclass(frozen=True)
class LaunchPlan:
    """Private. The fields are those of LaunchPlan in csrc/job/plan.h."""

    selection: Selection
    joins: bool
    first_process_index: int
    host_index: int
    host_count: int
    import_environment: EnvironmentChanges
    shared_environment: EnvironmentChanges
    worker_environments: list[EnvironmentChanges]
    unsafe_imports: list[str]
    warnings: list[str]
    worker_cpus: list[list[int]] = field(default_factory=list)

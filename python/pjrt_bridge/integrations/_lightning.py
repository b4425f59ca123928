"""All of the Lightning integration that is the same under both of Lightning's package names.

`lightning` and `pytorch_lightning` have separate classes, and either may be installed alone, so
this imports neither. Importing it has the Trainers and Fabrics of both check their strategies.
"""

import signal
from typing import Any

import torch

import pjrt_bridge as pb
from pjrt_bridge import _frameworks, native
from pjrt_bridge.integrations import _lightning_private as private

_SPAWN_OPTIONS = (
    "grace_period",
    "env",
    "log_dir",
    "tag_output",
    "preload",
    "numa_binding",
    "stall_timeout",
)


class Environment:
    """What a `LaunchEnvironment` overrides in its package's `SLURMEnvironment`."""

    requeue_signal: signal.Signals | None
    _world_size: int | None = None

    def __init__(
        self: Any, auto_requeue: bool = True, requeue_signal: signal.Signals = signal.SIGUSR1
    ) -> None:
        self.auto_requeue = auto_requeue and self.job_id() is not None
        self.requeue_signal = requeue_signal

    @staticmethod
    def detect() -> bool:
        return pb.placement().source != "none"

    @property
    def main_address(self) -> str:
        return native._rendezvous()["MASTER_ADDR"]

    @property
    def main_port(self) -> int:
        return int(native._rendezvous()["MASTER_PORT"])

    def world_size(self) -> int:
        """Before a strategy has launched, the size that its launch will have."""
        return self._world_size or pb.process_count()

    def set_world_size(self, size: int) -> None:
        self._world_size = size

    def global_rank(self) -> int:
        return pb.process_index()

    def local_rank(self) -> int:
        return pb.placement().local_process_index

    def node_rank(self) -> int:
        return pb.host_index()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        place = pb.placement()
        if (num_devices, num_devices * num_nodes) != (
            place.local_process_count,
            place.process_count,
        ):
            raise pb.InvalidArgumentError(
                f"Lightning has devices={num_devices} and num_nodes={num_nodes}, but the launch "
                f"has {place.local_process_count} of its {place.process_count} processes here.",
                f"Pass devices={place.local_process_count} and num_nodes={place.host_count}, with "
                "equal numbers on every host. If this task sees fewer GPUs than that, pass "
                'devices=1 and strategy="ddp". To have Lightning start workers, use SpawnStrategy.',
            )


class Spawning:
    """What the two strategies add to Lightning's `DDPStrategy`, whose arguments they also take."""

    _environment_class: type[Environment]

    def __init__(self, *, launch_timeout: float | None = None, **options: Any) -> None:
        self._spawn_options = {
            name: options.pop(name) for name in _SPAWN_OPTIONS if name in options
        }
        self._spawn_options["timeout"] = launch_timeout  # DDPStrategy has a `timeout` of its own.
        options.setdefault("cluster_environment", self._environment_class())
        super().__init__(**options)

    def spawn(self: Any, fn: Any, *args: Any) -> list[Any]:
        """Calls `fn(*args)` in each worker. The strategy is pickled with them, in one piece."""
        kind = self.parallel_devices[0].type
        place = pb.placement()
        if self.num_nodes != place.host_count:
            raise pb.InvalidArgumentError(
                f"Lightning has num_nodes={self.num_nodes}, but this job has {place.host_count}.",
                "Pass the number of hosts, and have srun, torchrun or mpirun start a task on each.",
            )
        indices = [device.index for device in self.parallel_devices]
        return pb.spawn(
            _work,
            (self, private.GlobalState(self), fn, args),
            self.num_processes,
            accelerator="rocm" if kind == "cuda" and torch.version.hip else kind,
            devices="auto" if kind == "cpu" or _sees_too_few_gpus(self) else indices,
            **self._spawn_options,
        )


def _work(ordinal: int, strategy: Any, state: private.GlobalState, fn: Any, args: Any) -> Any:
    state.restore(strategy)
    strategy.cluster_environment.validate_settings(strategy.num_processes, strategy.num_nodes)
    if strategy.parallel_devices[0].type == "cuda" and not _sees_too_few_gpus(strategy):
        # The worker sees just those, in their order.
        strategy.parallel_devices = [torch.device("cuda", i) for i in range(strategy.num_processes)]
    return fn(*args)


def _sees_too_few_gpus(strategy: Any) -> bool:
    """Whether a scheduler has hidden the other tasks' GPUs, as --gpus-per-task does."""
    first = (getattr(strategy, "parallel_devices", None) or [None])[0]
    if getattr(first, "type", None) != "cuda" or pb.local_process_count() == 1:
        return False
    return bool(strategy.accelerator.auto_device_count() < pb.local_process_count())


def _list_own_gpu(strategy: Any) -> None:
    """Lightning counts a host's processes by this list, and takes the entry at its local rank."""
    own = torch.device("cuda", native._own_device()[1])
    strategy.parallel_devices = [own] * pb.local_process_count()
    strategy.cluster_environment.set_world_size(strategy.num_nodes * pb.local_process_count())


def _check_strategy(strategy: Any, environment: object) -> None:
    """A single-device strategy never asks its environment, so each worker would train alone."""
    pb.placement()  # Raises if a launcher that we cannot read has started this process.
    is_ours = isinstance(strategy, Spawning) or isinstance(environment, Environment)
    if is_ours and _sees_too_few_gpus(strategy):
        _list_own_gpu(strategy)
    if isinstance(environment, Environment) and not isinstance(strategy, Spawning):
        device_count = len(getattr(strategy, "parallel_devices", None) or [None])
        environment.validate_settings(device_count, getattr(strategy, "num_nodes", 1))
        _frameworks.apply_remedies()


private.after_choosing_strategy(_check_strategy)
_frameworks.apply_remedies(_frameworks.lightning.FRAMEWORKS)  # Also under another launcher.

"""Strategies that launch through pjrt-bridge, and an environment for workers that already run.

For the `lightning` package. Tested with Lightning 2.6.
"""

from lightning.fabric.plugins.environments import SLURMEnvironment
from lightning.fabric.strategies import DDPStrategy as FabricDDPStrategy
from lightning.pytorch.strategies import DDPStrategy

from pjrt_bridge.integrations._lightning import Environment, Spawning
from pjrt_bridge.integrations._lightning_private import FabricLaunching, TrainerLaunching

__all__ = ["FabricSpawnStrategy", "LaunchEnvironment", "SpawnStrategy"]


class LaunchEnvironment(Environment, SLURMEnvironment):
    """Tells Lightning this process's place, whichever launcher started it.

    It is a `SLURMEnvironment` because Lightning requeues a job for no other class. Requeueing is
    on only in a Slurm job that is not interactive.
    """


class SpawnStrategy(Spawning, TrainerLaunching, DDPStrategy):
    """`Trainer(strategy=SpawnStrategy())`: DDP in workers that `pjrt_bridge.spawn` starts.

    Afterwards the caller has the weights, step, optimizers, callback state and metrics.
    """

    _environment_class = LaunchEnvironment


class FabricSpawnStrategy(Spawning, FabricLaunching, FabricDDPStrategy):
    """`Fabric(strategy=FabricSpawnStrategy()).launch(fn)` returns this host's first result."""

    _environment_class = LaunchEnvironment

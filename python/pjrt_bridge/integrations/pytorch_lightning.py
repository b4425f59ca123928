"""What `integrations.lightning` has, for `pytorch_lightning` and `lightning_fabric`."""

from lightning_fabric.plugins.environments import SLURMEnvironment
from lightning_fabric.strategies import DDPStrategy as FabricDDPStrategy
from pytorch_lightning.strategies import DDPStrategy

from pjrt_bridge.integrations._lightning import Environment, Spawning
from pjrt_bridge.integrations._lightning_private import FabricLaunching, TrainerLaunching

__all__ = ["FabricSpawnStrategy", "LaunchEnvironment", "SpawnStrategy"]


class LaunchEnvironment(Environment, SLURMEnvironment):
    """Tells Lightning this process's place, whichever launcher started it."""


class SpawnStrategy(Spawning, TrainerLaunching, DDPStrategy):
    """`Trainer(strategy=SpawnStrategy())`: DDP in workers that `pjrt_bridge.spawn` starts."""

    _environment_class = LaunchEnvironment


class FabricSpawnStrategy(Spawning, FabricLaunching, FabricDDPStrategy):
    """`Fabric(strategy=FabricSpawnStrategy()).launch(fn)` returns this host's first result."""

    _environment_class = LaunchEnvironment

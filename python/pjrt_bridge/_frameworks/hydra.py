"""OmegaConf, which holds Hydra's settings."""

from pjrt_bridge._frameworks.framework import Framework

FRAMEWORK = Framework("omegaconf", configurations=("DictConfig", "ListConfig"))

"""The transformers script as many really look: logging set-up and other tools come first."""

import logging
import os
import warnings

logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s: %(message)s")
warnings.filterwarnings("ignore", category=FutureWarning)
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ.setdefault("WANDB_MODE", "disabled")

import hydra  # noqa: E402
from loguru import logger  # noqa: E402

logger.remove()

import transformers  # noqa: E402
import wandb  # noqa: E402

transformers.logging.set_verbosity_error()

from first_step import timing, with_transformers  # noqa: E402


def train(started: float, caller: int) -> None:
    logger.info("Hydra {}, wandb {}", hydra.__version__, wandb.__version__)
    with_transformers.train(started, caller)


if __name__ == "__main__":
    timing.main(train, ["transformers.trainer", "transformers.models.bert.modeling_bert"])

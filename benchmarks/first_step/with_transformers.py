"""DDP under transformers' Trainer, with a small BERT that is built from its configuration."""

import tempfile
from typing import Any

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from first_step import timing


def train(started: float, caller: int) -> None:
    class Report(TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            timing.report(started, caller)

    config = BertConfig(
        vocab_size=64,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    data = [{"input_ids": torch.arange(8), "labels": 0}] * 64
    with tempfile.TemporaryDirectory() as directory:
        options = TrainingArguments(
            directory,
            max_steps=1,
            use_cpu=True,
            ddp_backend="gloo",
            save_strategy="no",
            disable_tqdm=True,
        )
        model = BertForSequenceClassification(config)
        Trainer(model, options, train_dataset=data, callbacks=[Report()]).train()


if __name__ == "__main__":
    timing.main(train, ["transformers.trainer", "transformers.models.bert.modeling_bert"])

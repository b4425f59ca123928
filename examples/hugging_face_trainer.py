"""Hugging Face's Trainer in two workers. Nothing in `train` is particular to pjrt-bridge."""

import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
from transformers.trainer_callback import ProgressCallback

import pjrt_bridge as pb


def train(rank: int, directory: str) -> tuple[int, float]:
    config = BertConfig(vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    model = BertForSequenceClassification(config)
    data = [{"input_ids": torch.tensor([n % 8]), "labels": n % 2} for n in range(64)]
    options = TrainingArguments(directory, max_steps=4, use_cpu=True, ddp_backend="gloo")
    trainer = Trainer(model, options, train_dataset=data)
    trainer.remove_callback(ProgressCallback)
    trainer.train()
    return options.world_size, model.classifier.weight.sum().item()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        first, second = pb.spawn(train, [directory], 2, accelerator="cpu")
    print(f"{first[0]} workers have {'one model' if first == second else 'different models'}")

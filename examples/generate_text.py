"""Exports a Hugging Face language model from torch, and generates text on a PJRT client.

It needs `pip install "pjrt-bridge[xla]" transformers`. Usage: generate_text.py [MODEL [PROMPT]]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import pjrt_bridge as pb

NEW_TOKENS = 12


class Choices(torch.nn.Module):
    """For each place in a row of tokens, the likeliest token to follow it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(tokens[None], use_cache=False).logits
        return logits[0].argmax(-1)


def export(name: str, length: int, directory: Path) -> None:
    os.environ["PJRT_DEVICE"] = "CPU"  # torch_xla only traces, so it needs no accelerator.
    from torch_xla.stablehlo import save_as_stablehlo

    program = torch.export.export(Choices(name).eval(), (torch.zeros(length, dtype=torch.int64),))
    save_as_stablehlo(program, str(directory))


def generate(client: pb.Client, directory: Path, prompt: list[int]) -> list[int]:
    """Needs only the files that `export` wrote, and no torch."""
    choose = client.compile(directory / "functions/forward.bytecode")
    tokens = np.zeros(choose.outputs[0].shape, np.int64)
    tokens[: len(prompt)] = prompt
    arguments: list[object] = []
    for source in json.loads((directory / "functions/forward.meta").read_text())["input_locations"]:
        if source["type_"] == "input_arg":
            arguments.append(tokens)
        elif source["type_"] == "parameter":
            arguments.append(client.put(np.load(directory / "data" / source["name"])))
        else:
            arguments.append(client.put(np.load(directory / f"constants/{source['position']}")))
    for place in range(len(prompt), len(tokens)):
        tokens[place] = choose(*arguments)[0].numpy()[place - 1]
    return [int(token) for token in tokens]


def main(name: str = "distilbert/distilgpt2", text: str = "The capital of France is") -> None:
    client = pb.init()
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = tokenizer.encode(text)
    with tempfile.TemporaryDirectory() as directory:
        export(name, len(prompt) + NEW_TOKENS, Path(directory))
        print(tokenizer.decode(generate(client, Path(directory), prompt)))


if __name__ == "__main__":
    main(*sys.argv[1:])

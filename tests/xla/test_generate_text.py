"""A real model goes from torch to tokens through the client."""

import pytest

from support.running import ROOT, python, without_network

PROMPT = "Once upon a time, a small robot"


@pytest.fixture
def model():
    code = """
        from huggingface_hub import snapshot_download
        print(snapshot_download("distilbert/distilgpt2", allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    """
    done = python(code, status=None)
    if done.returncode != 0:
        assert "ModuleNotFoundError" not in done.stderr, done.stderr
        pytest.skip(f"cannot download distilgpt2: {done.stderr.strip().splitlines()[-1]}")
    return done.stdout.splitlines()[-1]


@pytest.mark.slow
def test_the_example_writes_what_transformers_writes(model):
    code = """
        import runpy, contextlib, io
        from transformers import AutoModelForCausalLM, AutoTokenizer
        _, name, text = sys.argv = sys.argv[1:]
        tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
        (expected,) = model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=12, do_sample=False)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            runpy.run_path(sys.argv[0], run_name="__main__")
        assert printed.getvalue().strip() == tokenizer.decode(expected).strip(), printed.getvalue()
    """
    example = ROOT / "examples/generate_text.py"
    python(code, example, model, PROMPT, prefix=without_network())

import re
import sys

import pytest

from support.running import COMMAND, ROOT, run

EXAMPLES = ROOT / "examples"


@pytest.mark.slow
def test_the_demo():
    printed = run(sys.executable, EXAMPLES / "train_digits.py").stdout
    assert sorted(re.findall(r"replica (\d) of 4 opened Device", printed)) == [*"0123"]
    assert float(re.search(r"4 replicas reached ([\d.]+)%", printed)[1]) >= 95


@pytest.mark.parametrize(
    ("command", "last_line"),
    [
        (
            [sys.executable, "all_reduce.py"],
            "worker 1: 10.0 across its devices, 16.0 across workers",
        ),
        ([sys.executable, "lightning_trainer.py"], "slope 3.00 after 30 steps"),
        ([sys.executable, "lightning_fabric.py"], "slope 3.00"),
        ([COMMAND, "run", "--nproc-per-node", 2, "train_ddp.py"], "slope 3.00 on 2 ranks"),
        ([sys.executable, "cluster.py"], "slope 3.00 on 1 replicas"),
        ([COMMAND, "run", "-n", 2, "cluster.py"], "slope 3.00 on 2 replicas"),
    ],
)
@pytest.mark.slow
def test_examples(command, last_line):
    assert run(*command, cwd=EXAMPLES).stdout.splitlines()[-1] == last_line


@pytest.mark.slow
def test_the_hang_is_explained_as_the_recipe_shows():
    command = COMMAND, "run", "-n", 4, "--stall-timeout", 5, "find_hang.py"
    said = re.sub(r"\d+ s\b", "5 s", run(*command, cwd=EXAMPLES, status=124).stderr)
    recipe = (ROOT / "docs/recipes.md").read_text()
    shown = recipe.partition("--stall-timeout 5 find_hang.py\n")[2].partition("```")[0]
    assert {*shown.splitlines()} <= {*said.replace(f"{EXAMPLES}/", "").splitlines()}
    assert "__getitem__" in shown
    assert shown in (ROOT / "README.md").read_text()


@pytest.mark.parametrize(
    "name",
    [
        "resume.py",
        "sweep.py",
        "with_optuna.py",
        "find_hang.py",
        "jax_export.py",
        "test_shards.py",
        "test_with_group.py",
        "hugging_face_trainer.py",
        "with_accelerate.py",
    ],
)
def test_the_manual_shows_the_recipe_that_it_runs(name):
    assert f"# {name}\n{(EXAMPLES / name).read_text()}```" in (ROOT / "docs/recipes.md").read_text()

"""The comparison that a library must pass to be preloaded unasked."""

import re

import pexpect

from support import portrait
from support.running import COMMAND, ROOT, without_network, write

# Ordinary first lines, and an unknown library that seeds every generator.
UNTIDY = """
import logging, warnings
logging.basicConfig(level="INFO", format="%(name)s: %(message)s")
logging.getLogger("transformers").setLevel("ERROR")
warnings.filterwarnings("ignore", "unheard of")
import seeder
"""
HARMLESS = re.compile(
    # The names of two attributes that torch adds to modules. They need only be unlike any other.
    r"torch\.distributed\._composable\..*\.(STATE|REGISTRY)_KEY"
    # What these libraries themselves do after any fork.
    r"|filelock\._core\._fork\..*|fsspec\.asyn\.lock"
    # Keys to a cache that fsspec empties in a new process.
    r"|huggingface_hub\.hf_file_system\..*(_latest|_fs_token_)"
    # Left over from the import, and never read. The last is a loop's, over a set.
    r"|joblib\._multiprocessing_helpers\.name|numpy\.f2py\.rules\.generationtime|scipy\.sparse\._data\.name"
)


def compare(directory, imports, is_untidy):
    """What differs between two forks and two fresh workers. An untidy job runs on a terminal."""
    seeder = "import random, numpy.random\nrandom.seed(0), numpy.random.seed(0)"
    write(directory / "site-packages/seeder.py", seeder)
    last = "import sys\n__import__('support.portrait').portrait.take(sys.argv[1])"
    job = write(directory / "job.py", f"{UNTIDY * is_untidy}\n{imports}\n{last}")
    printed = {}
    for how, flags in (("forked", ["-v"]), ("fresh", ["--preload=none"])):
        (directory / how).mkdir()
        env = [f"PYTHONPATH={directory / 'site-packages'}:{ROOT / 'tests'}", "PYTHONHASHSEED=0"]
        run = [
            COMMAND,
            "run",
            "--accelerator=cpu",
            "-n2",
            *flags,
            *["--log-dir=logs"] * (not is_untidy),
        ]
        command = [*without_network(), "env", *env, "OMP_NUM_THREADS=3", *run, str(job), how]
        with pexpect.spawn(
            command[0], command[1:], cwd=directory, timeout=600, encoding="utf-8"
        ) as terminal:
            printed[how] = terminal.read().splitlines()
            assert terminal.wait() == 0, printed[how]
    ours = [line for line in printed["forked"] if line.startswith("pjrt-bridge: ")]
    assert not [line for line in ours if "for itself" in line], "\n".join(ours)
    found = portrait.differences(directory / "forked", directory / "fresh")
    found |= dict.fromkeys({*printed["forked"]} - {*ours} ^ {*printed["fresh"]}, "printed by one")
    return {key: values for key, values in found.items() if not HARMLESS.fullmatch(key)}

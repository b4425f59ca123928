"""Runs programs under one template that is kept warm, each in a directory of its name.

Usage: run_each.py COMMAND PRELOADS NAME... Prints each one's status and output.
"""

import json
import subprocess
import sys
from pathlib import Path

command, preloads, *names = sys.argv[1:]
outcomes = {}
for name in names:
    Path(name).mkdir()
    flags = ["--preload", preloads, "--keep-warm", "0" if name == names[-1] else "60"]
    words = [command, "run", *flags, Path(__file__).with_name("programs.py"), name]
    done = subprocess.run(words, cwd=name, capture_output=True, text=True, timeout=300)
    assert "each worker imports" not in done.stderr, done.stderr
    outcomes[name] = done.returncode, done.stdout
print(json.dumps(outcomes))

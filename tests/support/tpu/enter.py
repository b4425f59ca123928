"""Puts a pretend /sys and /dev in place, then runs a command. Only for use through `on_bus`."""

import os
import subprocess
import sys
from pathlib import Path

root, held, *command = sys.argv[1:]
assert os.getpid() == 1, "not in namespaces of its own"

for real in ("sys/devices/system", "dev/shm", "dev/null", "dev/zero", "dev/random", "dev/urandom"):
    place = Path(root, real)
    if Path("/", real).is_dir():
        place.mkdir(parents=True, exist_ok=True)
    else:
        place.touch()
    subprocess.run(["mount", "-n", "--rbind", f"/{real}", place], check=True)
for pretend in ("sys", "dev"):
    subprocess.run(["mount", "-n", "--rbind", Path(root, pretend), f"/{pretend}"], check=True)

# Without these two capabilities a node's mode binds root too.
unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
if held:
    # The holder ends with this process, the namespace's first.
    subprocess.Popen([*unprivileged, "sleep", "infinity"], stdin=os.open(held, os.O_RDONLY))
sys.exit(subprocess.run([*unprivileged, *command]).returncode)

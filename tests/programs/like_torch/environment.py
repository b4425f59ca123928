"""Writes its environment to DIRECTORY/RANK.json. With `fail`, rank 0 fails the first attempt."""

import json
import os
import sys
from pathlib import Path

import pjrt_bridge as pb

if "fail" in sys.argv and pb.restart_count() == 0:
    sys.exit(os.environ["RANK"] == "0")
Path(sys.argv[1], os.environ["RANK"] + ".json").write_text(
    json.dumps({**os.environ, "argv": sys.argv[2:]})
)

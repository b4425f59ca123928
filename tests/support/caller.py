"""For a caller that the launcher tests' `program` fixture has copied into a test's directory."""

import ast
import functools
import os
import sys
from pathlib import Path

import pjrt_bridge as pb

HERE = Path(sys.argv[0]).parent
spawn = functools.partial(pb.spawn, preload=ast.literal_eval(os.environ["CALLER_PRELOAD"]))

"""Trains with a torch in whose source some text is replaced. Usage: MODULE OLD NEW"""

import os
import sys
from importlib.machinery import SourceFileLoader

module, old, new = sys.argv[1:]
get_code = SourceFileLoader.get_code


def get_changed_code(loader, name):
    if name != module:
        return get_code(loader, name)
    source = loader.get_source(name)
    assert old in source
    return compile(source.replace(old, new), loader.path, "exec")


SourceFileLoader.get_code = get_changed_code

from support import training  # noqa: E402

training.ddp(int(os.environ["RANK"]))
print("trained")

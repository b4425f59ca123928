"""Tiny installed libraries, which say which process imported them.

Jobs import this before their libraries, so nothing in it may look like a setting. One that has the
name of a library on our list, such as peft, is taken for that library.
"""

import importlib
import os
import textwrap

import pjrt_bridge as pb


class Site:
    """A directory that counts as site-packages."""

    def __init__(self, directory):
        self.directory = directory
        self.imports = directory.with_name("imports")
        directory.mkdir()

    def install(self, path, code=""):
        """`path` is a module's, such as "lib/__init__"."""
        note = f"with open({str(self.imports)!r}, 'a') as f: print(__name__, file=f)"
        head = f"import os\nPID = os.getpid()\n{note}\n"
        file = self.directory / f"{path}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(head + textwrap.dedent(code))
        return file

    def import_count(self, module):
        return self.imports.read_text().split().count(module)


def look(name, attribute="PID"):
    """In a worker: whether the module was preloaded, and its attribute."""
    module = importlib.import_module(name)
    return os.getpid() != module.PID, getattr(module, attribute)


def template_pid(rank=0):
    """In a worker."""
    with open(f"/proc/{os.getppid()}/stat") as keeper:
        return int(keeper.read().rpartition(")")[2].split()[1])


def named(attribute="PID", module="lib", **options):
    """What the first worker sees of a module that is preloaded by name."""
    options = {"preload": [module], "timeout": 120, **options}
    return pb.spawn(lambda rank: look(module, attribute), **options)[0]

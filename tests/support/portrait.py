"""All that we can see of what a worker's imports have left, to compare a fork with a fresh one."""

import copy
import json
import logging
import os
import random
import re
import signal
import sys
import threading
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath

PLAIN = (str, bytes, bool, int, float, type(None), uuid.UUID, PurePath)
GENERATORS = ("Random", "RandomState", "Generator")


def _values(prefix, namespace, depth):
    for key, value in [*namespace.items()]:
        kind, name = type(value), f"{prefix}.{key}"
        if issubclass(kind, PLAIN):
            is_address = kind is int and value > 1 << 40 and value >> 47 == 0
            yield (
                name,
                "an address" if is_address else re.sub("0x[0-9a-f]{8,}", "", repr(value))[:300],
            )
        elif kind.__name__ in GENERATORS and hasattr(kind, "random"):
            yield name, copy.deepcopy(value).random()
        elif depth and issubclass(kind, type) and vars(value).get("__module__") == prefix:
            yield from _values(name, vars(value), depth - 1)
        elif depth and kind.__module__ == prefix and not issubclass(kind, (type, type(sys))):
            yield from _values(name, getattr(value, "__dict__", {}), depth - 1)


def _pools():
    import threadpoolctl

    sizes = {each["filepath"]: each["num_threads"] for each in threadpoolctl.threadpool_info()}
    if torch := sys.modules.get("torch"):
        sizes["torch"] = torch.get_num_threads(), torch.get_num_interop_threads()
    if arrow := sys.modules.get("pyarrow"):
        sizes["arrow"] = arrow.cpu_count(), arrow.io_thread_count()
    return sizes


def _name(thing):
    return getattr(thing, "__qualname__", type(thing).__qualname__)


def take(directory):
    facts = {}
    for name, module in [*sys.modules.items()]:
        if name.partition(".")[0] not in (*sys.stdlib_module_names, "pjrt_bridge", "__mp_main__"):
            facts[f"module {name}"] = True
            facts.update(_values(name, getattr(module, "__dict__", {}), 1))
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        if isinstance(logger, logging.Logger):
            handlers = [(_name(h), h.level, _name(vars(h).get("stream"))) for h in logger.handlers]
            facts[f"logger {logger.name}"] = (
                logger.level,
                logger.propagate,
                logger.disabled,
                handlers,
            )
    ours = re.compile("PJRT_BRIDGE_|MASTER_PORT|TORCHELASTIC_RUN_ID")
    facts.update({f"${name}": value for name, value in os.environ.items() if not ours.match(name)})
    hooks = (sys.excepthook, sys.displayhook, threading.excepthook, warnings.showwarning)
    facts["hooks"] = [*map(_name, hooks), *(_name(signal.getsignal(n)) for n in range(1, 32))]
    facts["finders"] = sorted(_name(f) for f in sys.meta_path if "pjrt_bridge" not in f.__module__)
    facts["filters"] = [(a, str(m), c.__name__, str(d), n) for a, m, c, d, n in warnings.filters]
    facts["path"], facts["random"] = sys.path, random.random()
    if numpy := sys.modules.get("numpy"):
        facts["numpy's generator"] = numpy.random.rand()
    if torch := sys.modules.get("torch"):
        facts["torch's generator"] = torch.rand(1, dtype=torch.float64).item()
    facts["pools in a thread"], facts["pools"] = (
        ThreadPoolExecutor().submit(_pools).result(),
        _pools(),
    )
    Path(directory, os.environ["RANK"]).write_text(json.dumps(facts))


def differences(forked, fresh):
    """Where fresh workers agree the forks must agree with them, and elsewhere must differ too."""
    a, b, c, d = (json.loads(Path(each, n).read_text()) for each in (forked, fresh) for n in "01")
    found = {}
    for key in {*a, *c}:
        values = [each.get(key, "absent") for each in (a, b, c, d)]
        if values[:2] != values[2:] and (values[2] == values[3] or values[0] == values[1]):
            found[key] = values
    return found

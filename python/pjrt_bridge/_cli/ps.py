"""List this user's launches and templates on this host, and where each rank is."""

import argparse
import datetime
import json
import shlex
import time
from typing import Any

from pjrt_bridge._cli.table import print_table
from pjrt_bridge._launcher.system import proc, stack_text, stacks
from pjrt_bridge._launcher.wire import listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stacks", action="store_true", help="also show every rank's stack")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def execute(arguments: argparse.Namespace) -> int:
    launches = listing.launches()
    workers = [worker for launch in launches for worker in launch["workers"]]
    if arguments.stacks:
        found = stacks.collect({worker["pid"] for worker in workers})
        for worker in workers:
            worker["stack"] = found[worker["pid"]]
    templates: list[dict[str, Any]] = [
        {"pid": pid, "details": _details(state)} for pid, state in listing.templates().items()
    ]
    for process in (*workers, *templates):
        process["age_seconds"] = round(proc.age_seconds(process["pid"]), 1)
        process["memory_bytes"] = proc.memory_bytes(process["pid"])
    for launch in launches:
        launch["age_seconds"] = round(time.time() - launch.pop("started"), 1)
    if arguments.json:
        print(json.dumps({"launches": launches, "templates": templates}, indent=2))
        return 0
    for launch in launches:
        _print_launch(launch, arguments.stacks)
    if not launches:
        print("This user has no launch on this host.")
    for template in templates:
        age, memory = _age_and_memory(template)
        print(
            f"Template {template['pid']}, age {age}, {memory}: {template['details']}".rstrip(": ")
        )
    return 0


def _details(template: listing.TemplateState) -> str:
    return " ".join([*["kept-warm"] * bool(template.address), *template.packages])


def _age(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def _age_and_memory(process: dict[str, Any]) -> tuple[str, str]:
    return _age(process["age_seconds"]), f"{process['memory_bytes'] / 1e6:.0f} MB"


def _print_launch(launch: dict[str, Any], with_stacks: bool) -> None:
    restarts = f", restart {launch['restart_count']}" if launch["restart_count"] else ""
    command, workers = shlex.join(launch["command"]), launch["workers"]
    print(f"Launch by {launch['pid']}, age {_age(launch['age_seconds'])}{restarts}: {command}")
    rows = [
        (str(worker["rank"]), str(worker["pid"]), worker["device"] or "-", *_age_and_memory(worker))
        for worker in workers
    ]
    if rows:
        print_table([("RANK", "PID", "DEVICE", "AGE", "MEMORY"), *rows])
    else:
        print("Its workers are starting, or have just ended.")
    if with_stacks and rows:
        print(
            "",
            stack_text.grouped({worker["rank"]: worker["stack"] for worker in workers}),
            sep="\n",
        )
    print()

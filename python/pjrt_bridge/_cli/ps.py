"""List this user's launches and templates on this host, and where each rank is."""

import argparse
import datetime
import json
import shlex
import time
from typing import Any

from pjrt_bridge._cli import stragglers
from pjrt_bridge._cli.table import print_table
from pjrt_bridge._errors import InvalidArgumentError, NotFoundError
from pjrt_bridge._launcher.control.settings import seconds, whole_number
from pjrt_bridge._launcher.system import proc, stack_text, stacks
from pjrt_bridge._launcher.wire import listing

_LONGEST_SAMPLE = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pid", nargs="?", metavar="PID", help="only this caller's or worker's launch"
    )
    parser.add_argument("--sample", metavar="S", help="watch for S seconds, and name a slow rank")
    parser.add_argument("--stacks", action="store_true", help="also show every rank's stack")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def execute(arguments: argparse.Namespace) -> int:
    launches = listing.launches()
    if arguments.pid is not None:
        launches = _launches_of(whole_number("PID", arguments.pid, least=1), launches)
    if arguments.sample is not None:
        if (length := seconds("--sample", arguments.sample, allow_zero=False)) > _LONGEST_SAMPLE:
            raise InvalidArgumentError(f"Cannot sample for more than {_LONGEST_SAMPLE} seconds.")
        stragglers.sample([each for each in launches if "directory" in each], length)
    workers = [worker for launch in launches for worker in launch["workers"]]
    if arguments.stacks:
        found = stacks.collect({worker["pid"] for worker in workers})
        for worker in workers:
            worker["stack"] = found[worker["pid"]]
    templates: list[dict[str, Any]] = [
        {"pid": pid, "details": _details(state)}
        for pid, state in listing.templates(None if arguments.pid is None else []).items()
    ]
    for process in (*workers, *templates):
        process["age_seconds"] = round(proc.age_seconds(process["pid"]), 1)
        process["memory_bytes"] = proc.memory_bytes(process["pid"])
    families = proc.families({worker["pid"] for worker in workers})
    for worker in workers:
        worker["children"] = families[worker["pid"]]
        worker["memory_bytes"] += sum(map(proc.memory_bytes, worker["children"]))
    for launch in launches:
        launch.pop("directory", None)  # Another installation's may have none.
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


def _launches_of(pid: int, launches: list[dict[str, Any]]) -> list[dict[str, Any]]:
    found = [
        launch
        for launch in launches
        if pid in (launch["pid"], *(worker["pid"] for worker in launch["workers"]))
    ]
    if not found:
        raise NotFoundError(
            f"Process {pid} is neither the caller nor a worker of one of this user's launches.",
            "Run `pjrt-bridge ps` to list them.",
        )
    return found


def _print_sample(sample: dict[str, Any]) -> None:
    print()
    for slow in sample["slow"]:
        print(f"The others wait for rank {slow['rank']}, {slow['share']:.0%} of the time.")
        if slow["lines"]:
            print("It spends this much more of its time than they do:")
        for each in slow["lines"]:
            print(f"  {each['share']:4.0%}  {each['line']}")
    if not sample["is_conclusive"]:
        print(f"The ranks met too seldom in {sample['seconds']:g} s to compare them.")
    elif not sample["slow"]:
        print("No rank holds the others up.")
    if sample["silent"]:
        silent = stack_text.name_ranks(sample["silent"]).capitalize()
        print(f"{silent} did not answer. If the job is stuck, use --stacks.")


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
    if "sample" in launch and rows:
        _print_sample(launch["sample"])
    if with_stacks and rows:
        print(
            "",
            stack_text.grouped({worker["rank"]: worker["stack"] for worker in workers}),
            sep="\n",
        )
    print()

"""List each accelerator's devices, plugin and holders, without waking a driver."""

import argparse
import collections
import contextlib
import dataclasses
import json

import pjrt_bridge as pb
from pjrt_bridge._cli.table import print_table
from pjrt_bridge._launcher.control import claims


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def chips_text(found: pb.Availability) -> str:
    kinds = collections.Counter(chip.kind for chip in found.chips)
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items())


def discover_everything() -> dict[str, pb.Availability]:
    """`discover()`, and the accelerators that are otherwise looked for only when they are named."""
    outside = {name: pb.native._discover_one(name) for name in pb.native._outside_names()}
    return pb.discover() | outside


def _holders(name: str, found: pb.Availability) -> dict[int, set[int]]:
    with contextlib.suppress(pb.Error):  # The table says what is wrong with it.
        return claims.HostDevices(name, {}).occupants() if found.device_count else {}
    return {}


def execute(arguments: argparse.Namespace) -> int:
    accelerators = discover_everything()
    holders = {name: sorted(_holders(name, found).items()) for name, found in accelerators.items()}
    if arguments.json:
        fields = {name: dataclasses.asdict(found) for name, found in accelerators.items()}
        for name, held in holders.items():
            fields[name]["holders"] = [{"device": n, "pids": sorted(pids)} for n, pids in held]
        print(json.dumps(fields, indent=2))
        return 0
    rows = [("ACCELERATOR", "DEVICES", "CHIPS", "PLUGIN")]
    rows += [
        (name, str(found.device_count), chips_text(found) or "-", found.plugin or "-")
        for name, found in accelerators.items()
    ]
    print_table(rows)
    taken = [
        (f"{name}:{index}", ", ".join(map(claims.name_process, sorted(pids))))
        for name, held in holders.items()
        for index, pids in held
    ]
    if taken:
        print()
        print_table([("DEVICE", "HELD BY"), *taken])
    notes = [
        f"{name}: {found.problem} {found.hint or ''}".rstrip()
        for name, found in accelerators.items()
        if found.problem
    ]
    if notes:
        print("", *notes, sep="\n")
    return 0

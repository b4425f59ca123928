"""List each accelerator's devices and plugin, without waking a driver."""

import argparse
import collections
import dataclasses
import json

import pjrt_bridge as pb
from pjrt_bridge._cli.table import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def chips_text(found: pb.Availability) -> str:
    kinds = collections.Counter(chip.kind for chip in found.chips)
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items())


def discover_everything() -> dict[str, pb.Availability]:
    """`discover()`, and the accelerators that are otherwise looked for only when they are named."""
    outside = {name: pb.native._discover_one(name) for name in pb.native._outside_names()}
    return pb.discover() | outside


def execute(arguments: argparse.Namespace) -> int:
    accelerators = discover_everything()
    if arguments.json:
        fields = {name: dataclasses.asdict(found) for name, found in accelerators.items()}
        print(json.dumps(fields, indent=2))
        return 0
    rows = [("ACCELERATOR", "DEVICES", "CHIPS", "PLUGIN")]
    rows += [
        (name, str(found.device_count), chips_text(found) or "-", found.plugin or "-")
        for name, found in accelerators.items()
    ]
    print_table(rows)
    notes = [
        f"{name}: {found.problem} {found.hint or ''}".rstrip()
        for name, found in accelerators.items()
        if found.problem
    ]
    if notes:
        print("", *notes, sep="\n")
    return 0

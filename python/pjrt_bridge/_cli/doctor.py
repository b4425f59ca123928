"""Prove that each accelerator and the launcher work, or say why not and what to do."""

import argparse
import dataclasses
import json
import platform
import textwrap

import pjrt_bridge as pb


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accelerator", metavar="A", help="check only this one, and fail if it is absent"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--timeout",
        metavar="S",
        default=120,
        help="seconds that each plugin, and the launch, may take (default: %(default)s)",
    )


def execute(arguments: argparse.Namespace) -> int:
    from pjrt_bridge._doctor import report  # Slow to import, and `run` must start at once.

    findings = report.examine(arguments.accelerator, arguments.timeout)
    launcher = report.examine_launcher(arguments.timeout)
    healthy = all(finding.status != "failed" for finding in (*findings.values(), launcher))
    system = {
        "pjrt-bridge": pb.__version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
    if arguments.json:
        accelerators = {name: dataclasses.asdict(finding) for name, finding in findings.items()}
        parts = {"accelerators": accelerators, "launcher": dataclasses.asdict(launcher)}
        print(json.dumps({"ok": healthy, "system": system, **parts}, indent=2))
    else:
        print(", ".join(f"{name} {value}" for name, value in system.items()))
        for name, finding in (*findings.items(), ("launcher", launcher)):
            print(f"\n{name}: {finding.status}")
            rows = [
                *finding.facts.items(),
                ("problem", finding.problem),
                ("what to do", finding.hint),
            ]
            for label, text in rows:
                if text:
                    print(f"  {label:<12}{textwrap.indent(text, ' ' * 14).lstrip()}")
    return 0 if healthy else 1

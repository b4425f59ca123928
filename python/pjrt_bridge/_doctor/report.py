"""Gathers what is known of each accelerator into a finding that is fit to publish."""

import os
import re
from dataclasses import dataclass, field

import pjrt_bridge as pb
from pjrt_bridge._cli.devices import chips_text
from pjrt_bridge._doctor import packages, trial
from pjrt_bridge._launcher.caller.settings import seconds

# The only variables that are shown.
_VARIABLES = {
    "cpu": ("CPU_NUM_DEVICES",),
    "cuda": ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
    "tpu": (
        "TPU_VISIBLE_CHIPS",
        "TPU_VISIBLE_DEVICES",
        "TPU_ACCELERATOR_TYPE",
        "TPU_SKIP_MDS_QUERY",
    ),
}
_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|KEY|AUTH|COOKIE|PROXY|_URL", re.IGNORECASE)
_SHORTEST_SECRET = 6


@dataclass
class Finding:
    status: str  # "ok", "absent" or "failed".
    facts: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    hint: str | None = None


def examine(only: str | None, timeout: str | float) -> dict[str, Finding]:
    patience = seconds("--timeout", timeout, allow_zero=False)
    accelerators = pb.discover()
    named = only is not None and only.strip().lower() != "auto"
    names = [pb.native._accelerator_name(str(only))] if named else [*accelerators]
    return {name: _redacted(_examine(name, accelerators[name], named, patience)) for name in names}


def _examine(name: str, found: pb.Availability, named: bool, patience: float) -> Finding:
    owner = packages.owner_of(found.plugin) if found.plugin else None
    variables = ("PJRT_DEVICE", *_VARIABLES.get(name, ()))
    holders = pb.native._holders(name) if found.chips else []
    facts = {
        "hardware": chips_text(found),
        "devices": f"{found.device_count} usable",
        "variables": " ".join(
            f"{key}={os.environ[key]!r}" for key in variables if key in os.environ
        ),
        "plugin": found.plugin or "not found",
        "package": " ".join(owner or ()),
        "held by": "\n".join(
            f"process {pid} ({command}): {node}" for pid, command, node in holders
        ),
    }
    if found.device_count == 0:
        hint = found.hint or "Run on a host that has one, or choose another accelerator."
        if named or found.chips:
            return Finding("failed", facts, found.problem, hint)
        return Finding("absent", facts, found.problem, found.hint)
    if found.plugin:  # Otherwise the proof says the same.
        facts["note"] = found.problem or ""
    facts |= trial.prove(name, patience)
    problem, hint = facts.pop("problem", ""), facts.pop("hint", "")
    if conflict := owner and packages.conflict(*owner):
        problem, hint = "\n".join(filter(None, [problem, conflict[0]])), conflict[1]
    return Finding("failed" if problem else "ok", facts, problem or None, hint or None)


def _redacted(finding: Finding) -> Finding:
    """A plugin's words may quote the environment."""
    secrets = [
        (value, name)
        for name, value in os.environ.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
    ]

    def redact(text: str) -> str:
        for value, name in sorted(secrets, key=lambda secret: -len(secret[0])):
            text = text.replace(value, f"<{name}>")
        return text

    return Finding(
        finding.status,
        {label: redact(text) for label, text in finding.facts.items() if text},
        finding.problem and redact(finding.problem),
        finding.hint and redact(finding.hint),
    )

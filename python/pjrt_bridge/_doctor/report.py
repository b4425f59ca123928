"""Gathers what is known of each accelerator into a finding that is fit to publish."""

import os
import re
from dataclasses import dataclass, field

import pjrt_bridge as pb
from pjrt_bridge._cli.devices import chips_text, discover_everything
from pjrt_bridge._doctor import jax_plugin, launch, packages, trial
from pjrt_bridge._launcher.control.settings import seconds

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
    named = only is not None and only.strip().lower() != "auto"
    if named:
        try:
            name = pb.native._accelerator_name(str(only))
        except pb.FailedPreconditionError:  # Its package is broken, which is a finding.
            name = str(only).strip().lower()
        accelerators = {name: pb.native._discover_one(name)}
    else:
        accelerators = discover_everything()
    return {
        name: _redacted(_examine(name, found, named, patience))
        for name, found in accelerators.items()
    }


def examine_launcher(timeout: str | float) -> Finding:
    facts = launch.prove(seconds("--timeout", timeout, allow_zero=False))
    problem, hint = facts.pop("problem", None), facts.pop("hint", None)
    return _redacted(Finding("failed" if problem else "ok", facts, problem, hint))


def _examine(name: str, found: pb.Availability, named: bool, patience: float) -> Finding:
    try:
        profile = pb.native._profile(name)
    except pb.Error as error:  # Its package is broken.
        return Finding("failed", {}, error.message, error.hint)
    owner = packages.owner_of(found.plugin) if found.plugin else None
    variables = ("PJRT_DEVICE", *profile.variables)  # The only ones that are shown.
    holders = pb.native._holders(name) if found.chips else []
    facts = {
        "hardware": chips_text(found),
        "devices": f"{found.device_count} usable",
        "variables": " ".join(
            f"{key}={os.environ[key]!r}" for key in variables if key in os.environ
        ),
        "plugin": found.plugin or "not found",
        "package": " ".join(owner or ()),
        "JAX": jax_plugin.fit(*owner) if owner else "",
        **profile.facts,
        "held by": "\n".join(
            f"process {pid} ({command}): {node}" for pid, command, node in holders
        ),
    }
    if found.chips and not named and pb.native._is_only_by_name(name):
        return Finding(
            "absent",
            facts,
            "This host's only such GPU is its processor's own, which detection passes over.",
            f"To check it, pass --accelerator {name}.",
        )
    if found.device_count == 0:
        hint = found.hint or "Run on a host that has one, or choose another accelerator."
        if named or found.chips:
            return Finding("failed", facts, found.problem, hint)
        return Finding("absent", facts, found.problem, found.hint)
    if found.plugin:  # Otherwise the proof says the same.
        facts["note"] = found.problem or ""
    facts |= trial.prove(name, patience)
    problem, hint = facts.pop("problem", ""), facts.pop("hint", "")
    if conflict := profile.conflict or (owner and packages.conflict(*owner)):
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

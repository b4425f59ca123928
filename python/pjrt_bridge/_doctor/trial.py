"""Runs the proof in a child, so that a plugin's crash or hang is a finding."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile

from pjrt_bridge._launcher.system import cpython, processes

_LOG_LINES = 8
_UPDATE = (
    "Reinstall or update the plugin and its driver. If that does not help, report this output."
)


def prove(accelerator: str, seconds: float) -> dict[str, str]:
    """What the proof said. It has "problem" and "hint" unless the answer was right."""
    command = cpython.python_command(
        "pjrt_bridge._doctor.proof", [*sys.path, accelerator, str(os.getpid())]
    )
    with tempfile.TemporaryFile() as steps, tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=steps, stderr=log, start_new_session=True
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(seconds)
            exit_code = child.returncode
        finally:
            processes.send_signal([-child.pid], signal.SIGKILL)
            child.wait()
        steps.seek(0)
        said = {
            key: value
            for line in steps
            if line.startswith(b'{"')  # A start-up hook may have printed before the proof began.
            for key, value in json.loads(line).items()
        }
        log.seek(0)
        last_lines = log.read().decode(errors="replace").strip().splitlines()[-_LOG_LINES:]

    step = said.pop("step", "starting Python")
    if "computation" in said:
        return said
    if "problem" not in said:
        said["problem"] = f"The check {_ending(exit_code, seconds)} while {step}."
    if not said.get("hint") or "pjrt-bridge doctor" in said["hint"]:
        said["hint"] = _UPDATE
    if exit_code is None:
        said["hint"] = f"On a slice, run doctor on every host at once. Otherwise: {_UPDATE}"
    said["log"] = "\n".join(last_lines)
    return said


def _ending(exit_code: int | None, seconds: float) -> str:
    if exit_code is None:
        return f"hung for {seconds:g} s"
    if exit_code < 0:
        return f"crashed with {processes.signal_name(-exit_code)}"
    return f"exited with status {exit_code}"

"""Run a script, a module or a program once per process of a launch."""

import argparse
import contextlib
import dataclasses
import logging
import os
import re
import shutil
import sys
import zipimport
from pathlib import Path
from typing import Any

from pjrt_bridge._cli import abbreviations, torchrun_flags
from pjrt_bridge._errors import InvalidArgumentError, NotFoundError
from pjrt_bridge._launcher.api import join
from pjrt_bridge._launcher.api.spawn import run_to_end
from pjrt_bridge._launcher.control.planning import Assignment, Request, choices
from pjrt_bridge._launcher.control.settings import Preload, Settings, seconds
from pjrt_bridge._launcher.system.processes import execute_program
from pjrt_bridge._launcher.wire.messages import ProgramJob, ScriptJob
from pjrt_bridge._values import LaunchPlan

# Variables that place a worker and choose no device. Frameworks set and remove these as they go.
_COUNTS = re.compile("RANK|WORLD_SIZE|^ROLE_|^TORCH|^PJRT_BRIDGE_")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module | --exec program) [args]"
    ours: list[argparse.Action] = []

    def add(*names: str, to: Any = parser, **options: Any) -> None:
        ours.append(to.add_argument(*names, **options))

    add("-n", "--nprocs", metavar="N", help="processes on this host (default: one per device)")
    add(
        "--accelerator",
        metavar="A",
        help="auto, cpu, gpu, cuda, rocm, xpu, tpu or a vendor's name",
    )
    add("--devices", metavar="D", help="auto, all, free, a count, or indices such as 2,0")
    add("--numa-binding", metavar="M", help="node, socket, exclusive or core-complex")
    add("--timeout", metavar="S", help="end the launch after S seconds, showing every stack")
    add("--stall-timeout", metavar="S", help="fail once ranks have waited S seconds for others")
    add(
        "--grace-period",
        metavar="S",
        help=f"seconds to end after Ctrl-C, and again after SIGTERM ({Settings.grace_period:g})",
    )
    add("--max-restarts", metavar="N", help="start again after a failure, N times")
    add(
        "--preload",
        metavar="M",
        action="append",
        help="modules to import once for all workers, or `none` for fresh interpreters",
    )
    add(
        "--keep-warm",
        metavar="S",
        help="keep the preloaded libraries for S seconds, for later commands (0 lets them go)",
    )
    add(
        "--log-dir",
        metavar="DIR",
        help="also append each rank's output to DIR/rank-N.log",
    )
    add("--tag-output", action="store_true", help="begin each line of output with its rank")
    add("-v", "--verbose", action="store_true", help="say what is preloaded, what is not, and why")
    # These take no value, so that the target is positional and all that follows it is its own.
    kind = parser.add_mutually_exclusive_group()
    add("-m", "--module", to=kind, action="store_true", help="the target is a module")
    add("--exec", to=kind, dest="is_program", action="store_true", help="it is a program")
    abbreviations.allow(parser, torchrun_flags.add_arguments(parser, ours), ours)
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="target [args]", help="what to run"
    )


def execute(arguments: argparse.Namespace) -> int:
    torchrun_flags.complete(arguments)
    if arguments.verbose:
        logging.basicConfig(format="%(message)s", level=logging.INFO)
    argv = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not argv:
        raise InvalidArgumentError(
            "There is nothing to run.", "Name a script, `-m module` or `--exec program`."
        )
    is_program = arguments.is_program or (arguments.no_python and not arguments.run_path)
    if is_program and arguments.module:
        raise InvalidArgumentError("The target cannot be both a module and a program.")
    job = _program(argv) if is_program else _script(argv, arguments.module)
    if isinstance(job, ScriptJob) and (python := torchrun_flags.other_python(arguments)):
        job = _program([python, "-u", *["-m"] * arguments.module, *argv])
    if torchrun_flags.needs_torchrun(arguments):
        torchrun_flags.hand_over(arguments)
    torchrun_flags.choose_devices(arguments)
    settings = _settings(arguments)
    accelerator, devices = (
        "auto" if each is None else each for each in (arguments.accelerator, arguments.devices)
    )
    request = Request("run", accelerator, devices, arguments.nprocs, None, settings)
    plan = request.plan()
    if plan.joins:
        with join.environment(plan, settings):
            if isinstance(job, ProgramJob):
                execute_program(job.path, job.argv)
            execute_program(sys.executable, job.command)

    def amend(assignment: Assignment) -> None:
        torchrun_flags.add_variables(arguments, assignment.plan)
        if isinstance(job, ScriptJob):
            job.choices = _choices(assignment.plan, accelerator, devices)

    amend(assignment := Assignment(job, plan, settings, request=request, amend=amend))
    if isinstance(job, ScriptJob):
        keeps_first = getattr(sys.flags, "safe_path", sys.flags.isolated)
        sys.path[: 0 if keeps_first else 1] = _first_path(job)
    run_to_end(assignment)
    return 0


def _settings(arguments: argparse.Namespace) -> Settings:
    shows = torchrun_flags.choose_output(arguments)
    settings = Settings.checked(
        timeout=arguments.timeout,
        grace_period=arguments.grace_period or arguments.shutdown_timeout or Settings.grace_period,
        env=torchrun_flags.take_place(arguments),
        log_dir=arguments.log_dir,
        tag_output=arguments.tag_output,
        preload=_preload(arguments.preload),
        max_restarts=arguments.max_restarts or 0,
        numa_binding=arguments.numa_binding,
        stall_timeout=arguments.stall_timeout,
    )
    given = arguments.keep_warm
    keep_warm = None if given is None else seconds("--keep-warm", given, allow_zero=True)
    return dataclasses.replace(
        settings, shows=shows, tag=torchrun_flags.tag(arguments), keep_warm=keep_warm
    )


def _choices(plan: LaunchPlan, accelerator: str, devices: str) -> frozenset[str]:
    """What the script may not change. It may narrow what the command line left open, as many
    written for torchrun do with their rank.
    """
    is_cpu = plan.selection.accelerator == "cpu"
    names_accelerator = accelerator.strip().lower() != "auto"
    if devices.strip().lower() not in ("auto", "all", "-1"):
        return frozenset(name for name in choices(plan) if not _COUNTS.search(name))
    if is_cpu and names_accelerator:
        return frozenset(plan.import_environment)
    return frozenset(["PJRT_DEVICE"] if names_accelerator else [])


def _preload(names: list[str] | None) -> Preload:
    return False if names and ",".join(names).strip(" ,\n").lower() in ("none", "false") else names


def _program(argv: list[str]) -> ProgramJob:
    if path := shutil.which(argv[0]):
        return ProgramJob(argv, os.path.abspath(path))
    raise NotFoundError(
        f"There is no program {argv[0]} that this user may execute.",
        "Give its path, such as ./program, and check its mode.",
    )


def _script(argv: list[str], is_module: bool) -> ScriptJob:
    command = [sys.executable, "-u", *["-m"] * is_module, *argv]
    if is_module:
        return ScriptJob(argv, command, argv[0])
    if os.path.isdir(argv[0]) or _is_archive(argv[0]):
        return ScriptJob(argv, command, "__main__")
    if os.path.isfile(argv[0]):
        return ScriptJob(argv, command, None)
    raise NotFoundError(
        f"There is no script {argv[0]}.", "For a module use -m, and for a program --exec."
    )


def _is_archive(path: str) -> bool:
    with contextlib.suppress(zipimport.ZipImportError):
        return bool(zipimport.zipimporter(path))
    return False


def _first_path(job: ScriptJob) -> list[str]:
    """What Python would put first on the path for the target, in place of this command's."""
    if job.module == "__main__" != job.argv[0]:
        return [os.path.abspath(job.argv[0])]
    if getattr(sys.flags, "safe_path", False) and os.environ.get("PYTHONSAFEPATH"):
        return []
    return [os.getcwd() if job.module else str(Path(job.argv[0]).resolve().parent)]

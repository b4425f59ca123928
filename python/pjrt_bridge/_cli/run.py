"""Run a script, a module or a program once per process of a launch."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from pjrt_bridge._errors import InvalidArgumentError, NotFoundError
from pjrt_bridge._launcher.caller import join, preloading
from pjrt_bridge._launcher.caller.planning import Assignment, plan_launch
from pjrt_bridge._launcher.caller.settings import Preload, Settings
from pjrt_bridge._launcher.caller.spawn import run_to_end
from pjrt_bridge._launcher.processes import execute_program
from pjrt_bridge._launcher.wire.messages import ProgramJob, ScriptJob


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module | --exec program) [args]"
    add = parser.add_argument
    add("-n", "--nprocs", metavar="N", help="processes on this host (default: one per device)")
    add(
        "--accelerator",
        metavar="A",
        default="auto",
        help="auto, cpu, gpu, cuda, rocm, tpu or a vendor's name",
    )
    add("--devices", metavar="D", default="auto", help="auto, all, a count, or indices such as 2,0")
    add("--timeout", metavar="S", help="end the launch after S seconds, showing every stack")
    add(
        "--grace-period",
        metavar="S",
        default=Settings.grace_period,
        help="seconds from SIGTERM to SIGKILL when a worker fails (default: %(default)s)",
    )
    add(
        "--preload",
        metavar="M",
        action="append",
        help="modules to import once for all workers, or `none` for fresh interpreters",
    )
    add("--log-dir", metavar="DIR", help="also append each rank's output to DIR/rank-N.log")
    add("--tag-output", action="store_true", help="begin each line of output with its rank")
    # Flags, not options, so that everything after the target is the target's.
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("-m", dest="is_module", action="store_true", help="the target is a module")
    kind.add_argument("--exec", dest="is_program", action="store_true", help="it is a program")
    add("command", nargs=argparse.REMAINDER, metavar="target [args]", help="what to run")


def execute(arguments: argparse.Namespace) -> int:
    argv = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not argv:
        raise InvalidArgumentError(
            "There is nothing to run.", "Name a script, `-m module` or `--exec program`."
        )
    settings = Settings.checked(
        arguments.timeout,
        arguments.grace_period,
        None,
        arguments.log_dir,
        arguments.tag_output,
        _preload(arguments.preload),
        0,
    )
    job = _program(argv) if arguments.is_program else _script(argv, arguments.is_module)
    plan = plan_launch(
        "run", arguments.accelerator, arguments.devices, arguments.nprocs, None, settings
    )
    if plan.joins:
        with join.environment(plan, settings):
            if isinstance(job, ProgramJob):
                execute_program(job.path, argv)
            execute_program(sys.executable, [sys.executable, *["-m"] * job.is_module, *argv])
    if isinstance(job, ProgramJob):
        run_to_end(Assignment(job, plan, settings))
        return 0
    # As Python itself would, put the script's directory first, in place of this command's.
    directory = os.getcwd() if job.is_module else str(Path(argv[0]).resolve().parent)
    sys.path[: 0 if getattr(sys.flags, "safe_path", sys.flags.isolated) else 1] = [directory]
    run_to_end(Assignment(job, plan, settings, _usual_preloads(job, directory)))
    return 0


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
    if is_module or os.path.isfile(argv[0]):
        return ScriptJob(argv, is_module)
    raise NotFoundError(
        f"There is no script {argv[0]}.", "For a module use -m, and for a program --exec."
    )


def _usual_preloads(job: ScriptJob, directory: str) -> tuple[str, ...]:
    if not job.is_module:
        return preloading.known_at_top_of([Path(job.argv[0])], directory)
    return preloading.known_at_top_of(preloading.files_run_by(job.argv[0]), directory)

"""Parses the command line, and turns errors into messages and exit statuses."""

import argparse
import gc
import importlib
import signal
import sys
import warnings
from pathlib import Path

import pjrt_bridge as pb

_COMMANDS = ("devices", "doctor", "run", "ps")


def _parser(names: tuple[str, ...]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pjrt-bridge",
        description="Find this host's devices, check them, and start one worker on each.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"pjrt-bridge {pb.__version__}")
    parser.add_argument(
        "--cmake-dir", action="store_true", help="print where find_package finds the C++ core"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in names:
        module = importlib.import_module(f"pjrt_bridge._cli.{name}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser


def _show_warning(message: object, *args: object, **kwargs: object) -> None:
    print(f"pjrt-bridge: {message}", file=sys.stderr)


def main() -> int:
    # Our own imports are most of a warm start, so we import one command, with no collector.
    gc.disable()
    parser = _parser(tuple(name for name in _COMMANDS if [name] == sys.argv[1:2]) or _COMMANDS)
    gc.freeze()
    gc.enable()
    arguments = parser.parse_args()
    if arguments.cmake_dir:
        print(Path(pb.native.__file__).parent / "lib" / "cmake" / "pjrt_bridge")
        return 0
    if "execute" not in arguments:
        parser.error("name a command: devices, doctor, run or ps")
    warnings.showwarning = _show_warning
    if sys.stdout is not None:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return int(arguments.execute(arguments))
    except pb.Error as error:
        print(f"pjrt-bridge: {error}", file=sys.stderr)
        return _exit_status(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE


def _exit_status(error: pb.Error) -> int:
    if isinstance(error, pb.WorkerError):
        return 128 + error.signal if error.signal else error.exit_code or 1
    if isinstance(error, pb.DeadlineExceededError):
        return 124  # As timeout(1) does.
    return 2 if isinstance(error, pb.InvalidArgumentError) else 1

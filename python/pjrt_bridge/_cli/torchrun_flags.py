"""torchrun's flags and `PET_` variables, as `pjrt-bridge run` takes them."""

import argparse
import importlib.util
import json
import os
import re
import socket
import string
import sys
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from pjrt_bridge import native
from pjrt_bridge._errors import InvalidArgumentError, NotFoundError
from pjrt_bridge._job_variables import MAX_RESTARTS, RESTART_COUNT, RUN_ID, only_task
from pjrt_bridge._launcher.control.settings import whole_number
from pjrt_bridge._launcher.system.processes import execute_program
from pjrt_bridge._values import EnvironmentChanges, LaunchPlan

# Carries our arguments through torchrun, which would substitute for a `$` in them.
_HANDED_OVER = "PJRT_BRIDGE_HANDED_OVER"
_PREFIX_TEMPLATE = "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"
_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
_USUAL_PORT = "29500"
_PASSED_ON_OR_FATAL = {"SIGTERM", "SIGUSR1", "SIGUSR2", "SIGINT", "SIGHUP", "SIGQUIT"}


@dataclass(frozen=True)
class _Flag:
    name: str
    help: str
    short: tuple[str, ...] = ()
    is_switch: bool = False
    for_rendezvous: bool = False  # Whether torchrun gets it, when we hand over.


_NO_EFFECT = "accepted, and needless here"
_REFUSED = argparse.SUPPRESS
_FLAGS = (
    _Flag("nproc_per_node", "as -n; or auto, cpu or gpu"),
    _Flag("nnodes", "hosts, or MIN:MAX for an elastic job", for_rendezvous=True),
    _Flag("node_rank", "this host's index", for_rendezvous=True),
    _Flag("master_addr", "the first host", for_rendezvous=True),
    _Flag("master_port", "the port on it", for_rendezvous=True),
    _Flag("standalone", "one host, and a free port", is_switch=True),
    _Flag("rdzv_backend", "across hosts, any but static is left to torchrun", for_rendezvous=True),
    _Flag("rdzv_endpoint", "HOST:PORT", for_rendezvous=True),
    _Flag("rdzv_id", "the job's name", for_rendezvous=True),
    _Flag("rdzv_conf", "for torchrun's rendezvous", for_rendezvous=True),
    _Flag("local_addr", "for torchrun's rendezvous", for_rendezvous=True),
    _Flag("role", "sets ROLE_NAME", for_rendezvous=True),
    _Flag("no_python", "as --exec", is_switch=True),
    _Flag("run_path", "the target is a script", is_switch=True),
    _Flag("redirects", "streams to log and not show: 1, 2, 3 for both, or 0:1,1:2", ("-r",)),
    _Flag("tee", "streams to log, and show with tags", ("-t",)),
    _Flag("local_ranks_filter", "the only local ranks whose output is shown"),
    _Flag("log_line_prefix_template", "the tag: ${rank}, ${local_rank}, ${role_name}, ${hostname}"),
    _Flag("shutdown_timeout", "as --grace-period", for_rendezvous=True),
    _Flag("monitor_interval", _NO_EFFECT, for_rendezvous=True),
    _Flag("start_method", _NO_EFFECT),
    _Flag("signals_to_handle", _NO_EFFECT, for_rendezvous=True),
    _Flag("event_log_handler", _REFUSED),
    _Flag("logs_specs", _REFUSED),
    _Flag("duplicate_stdout_filters", _REFUSED),
    _Flag("duplicate_stderr_filters", _REFUSED),
    _Flag("virtual_local_rank", _REFUSED, is_switch=True),
    _Flag("print_completion", _REFUSED),
)
# Our own flags that torchrun has too, and so has a variable for.
_SHARED = (
    _Flag("max_restarts", ""),
    _Flag("log_dir", ""),
    _Flag("module", "", is_switch=True),
    _Flag("numa_binding", ""),
)
# By flag: the value that asks for nothing, and what to do in its place.
_REFUSALS = {
    "event_log_handler": ("null", "Leave it out, or keep torchrun."),
    "logs_specs": ("default", "Use --log-dir."),
    "duplicate_stdout_filters": ("", "Use --log-dir, and filter its files."),
    "duplicate_stderr_filters": ("", "Use --log-dir, and filter its files."),
    "virtual_local_rank": ("", "Leave it out, and use the device that LOCAL_RANK names."),
    "print_completion": ("", "Leave it out: it prints a shell's completion for torchrun itself."),
}


def _spelled(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_arguments(
    parser: argparse.ArgumentParser, ours: list[argparse.Action]
) -> list[argparse.Action]:
    """Returns all of torchrun's flags, with those of `ours` that it has too."""
    group = parser.add_argument_group("torchrun's flags, with hyphens or underscores")
    flags = [flag for flag in ours if flag.dest in {each.name for each in _SHARED}]
    for flag in _FLAGS:
        kind: Any = {"action": "store_true"} if flag.is_switch else {"metavar": "X"}
        flags.append(group.add_argument(*flag.short, _spelled(flag.name), help=flag.help, **kind))
    return flags


def complete(arguments: argparse.Namespace) -> None:
    """Fills in what the variables say, and refuses what cannot be honoured."""
    if handed_over := os.environ.pop(_HANDED_OVER, None):
        vars(arguments).update(json.loads(handed_over))
    typed = argparse.Namespace(**vars(arguments))
    # Under torchrun, the variables were meant for it.
    for flag in (*_FLAGS, *_SHARED) if RUN_ID not in os.environ else ():
        text = os.environ.get(f"PET_{flag.name.upper()}", "").strip()
        if text and not getattr(arguments, flag.name):
            value = whole_number(f"PET_{flag.name.upper()}", text) > 0 if flag.is_switch else text
            setattr(arguments, flag.name, value)
    for flag in _FLAGS:
        value = getattr(arguments, flag.name)
        if isinstance(value, str) and flag.name != "log_line_prefix_template":
            setattr(arguments, flag.name, value.strip() or None)
    if typed.nprocs or typed.devices:  # Ours override the variable too.
        arguments.nproc_per_node = typed.nproc_per_node
    elif any(getattr(typed, flag.name) for flag in _FLAGS):  # A command line of torchrun's.
        arguments.nproc_per_node = arguments.nproc_per_node or "1"
    for name, (harmless, remedy) in _REFUSALS.items():
        if (getattr(arguments, name) or harmless) != harmless:
            raise InvalidArgumentError(f"Cannot honour torchrun's {_spelled(name)}.", remedy)
    if unknown := {*_entries(arguments.signals_to_handle, str.upper)} - _PASSED_ON_OR_FATAL:
        raise InvalidArgumentError(
            f"Cannot honour --signals-to-handle {min(unknown)}.",
            "SIGTERM, SIGUSR1 and SIGUSR2 are always passed on to the workers. Use one of those.",
        )


def _entries(text: str | None, fold: Callable[[str], str] = str) -> list[str]:
    return [fold(entry.strip()) for entry in (text or "").split(",") if entry.strip()]


def _host_counts(arguments: argparse.Namespace) -> tuple[int, int]:
    least, _, most = (arguments.nnodes or "1").partition(":")
    first = whole_number("--nnodes", least, least=1)
    return first, whole_number("--nnodes", most or least, least=first)


def _is_static(arguments: argparse.Namespace) -> bool:
    return (arguments.rdzv_backend or "static").lower() == "static" and not arguments.standalone


def needs_torchrun(arguments: argparse.Namespace) -> bool:
    """Whether hosts must find each other, or restart together. That takes a server."""
    least, most = _host_counts(arguments)
    restarts = whole_number("--max-restarts", arguments.max_restarts or 0)
    if most > 1 and arguments.standalone:
        raise InvalidArgumentError(
            f"--standalone means one host, but --nnodes is {arguments.nnodes}.", "Leave one out."
        )
    return most > 1 and (least < most or restarts > 0 or not _is_static(arguments))


def hand_over(arguments: argparse.Namespace) -> NoReturn:
    """Becomes torchrun, with one task on this host: this command, which then starts the workers."""
    if importlib.util.find_spec("torch") is None:
        raise NotFoundError(
            "An elastic rendezvous, and restarts across hosts, are torchrun's. torch is missing.",
            "Install torch, or give each host --nnodes N --node-rank R and no --max-restarts.",
        )
    ours = {name: value for name, value in vars(arguments).items() if name != "execute"}
    theirs = []
    for name in ("max_restarts", *(flag.name for flag in _FLAGS if flag.for_rendezvous)):
        if ours[name] is not None:
            theirs.append(f"{_spelled(name)}={ours.pop(name)}")
    for name in [name for name in os.environ if name.startswith("PET_")]:
        del os.environ[name]
    os.environ[_HANDED_OVER] = json.dumps(ours)
    # torchrun itself needs no device backend, and TorchTPU's would load libtpu.
    restore = [f"{_AUTOLOAD}={os.environ[_AUTOLOAD]}"] if _AUTOLOAD in os.environ else []
    os.environ[_AUTOLOAD] = "0"
    python = ["env", "-u", _AUTOLOAD, *restore, sys.executable]
    task = ["--nproc-per-node=1", "--no-python", *python, "-m", "pjrt_bridge", "run"]
    execute_program(sys.executable, [sys.executable, "-m", "torch.distributed.run", *theirs, *task])


def other_python(arguments: argparse.Namespace) -> str | None:
    """The interpreter that PYTHON_EXEC names for the workers, unless it is this one."""
    named = os.environ.get("PYTHON_EXEC", "").strip()
    return None if arguments.run_path or named in ("", sys.executable) else named


def choose_devices(arguments: argparse.Namespace) -> None:
    """Turns --nproc-per-node into our own flags."""
    wanted = (arguments.nproc_per_node or "").strip().lower()
    if wanted and arguments.nprocs is not None and wanted != arguments.nprocs.strip():
        raise InvalidArgumentError(
            f"-n {arguments.nprocs} disagrees with --nproc-per-node {wanted}.", "Leave one out."
        )
    if wanted[:1].isalpha():
        arguments.devices = arguments.devices or "all"
        arguments.accelerator = arguments.accelerator or wanted
    elif wanted:
        arguments.nprocs = str(whole_number("--nproc-per-node", wanted, least=1))


def take_place(arguments: argparse.Namespace) -> dict[str, str]:
    """Makes this process the one task of its host, if the flags place it. Like torchrun, that
    overrides a scheduler. Returns the address and port that the flags name for one host.
    """
    count, _ = _host_counts(arguments)
    address, port = arguments.master_addr, arguments.master_port
    if endpoint := arguments.rdzv_endpoint:
        address, port = re.fullmatch(r"(.*?)(?::(\d+))?", endpoint).groups()  # type: ignore[union-attr]
    named = {"MASTER_ADDR": address and address.strip("[]"), "MASTER_PORT": port}
    named = {k: v for k, v in named.items() if v and v != "0" and _is_static(arguments)}
    index = whole_number("--node-rank", arguments.node_rank or 0) if _is_static(arguments) else 0
    if index >= count:
        raise InvalidArgumentError(
            f"--node-rank {index} needs more than {count} host{'s' * (count > 1)}.",
            "Number the hosts from 0, and give each the same --nnodes.",
        )
    if not (arguments.nnodes or arguments.standalone):
        return named
    if count > 1 and arguments.node_rank is None and native.placement().source != "none":
        if native.placement().host_count != count:
            raise InvalidArgumentError(
                f"--nnodes is {count}, but the launcher ({native.placement().source}) started this "
                f"on {native.placement().host_count}.",
                "Start it on that many hosts, or give each its --node-rank.",
            )
        os.environ.update(named)  # The scheduler has numbered the hosts.
        return {}
    run_id = arguments.rdzv_id or ("none" if count > 1 else str(uuid.uuid4()))
    os.environ.update(only_task(index, count, run_id))
    if count == 1:
        return named
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", _USUAL_PORT)
    os.environ.update(named)
    return {}


def _streams(flag: str, text: str | None) -> Callable[[int], int]:
    """By local rank, the bits of descriptors 1 and 2."""
    entries = [entry.rpartition(":") for entry in _entries(text)]
    if any(bits.strip() not in ("0", "1", "2", "3") for _, _, bits in entries):
        raise InvalidArgumentError(
            f"Cannot use {flag} {text}.",
            "Give 1 for standard output, 2 for standard error or 3 for both, or as in 0:1,1:3.",
        )
    by_rank = {whole_number(flag, rank) if rank else None: int(bits) for rank, _, bits in entries}
    return lambda local_rank: by_rank.get(local_rank, by_rank.get(None, 0))


def choose_output(arguments: argparse.Namespace) -> Callable[[int, int], bool] | None:
    """Turns --tee and --redirects into our own flags, and returns `Settings.shows`."""
    teed, hidden = _streams("--tee", arguments.tee), _streams("--redirects", arguments.redirects)
    only = {whole_number("--local-ranks-filter", n) for n in _entries(arguments.local_ranks_filter)}
    tees, redirects = (text not in (None, "0") for text in (arguments.tee, arguments.redirects))
    arguments.tag_output |= tees
    if (tees or redirects) and not arguments.log_dir:
        arguments.log_dir = tempfile.mkdtemp(prefix="pjrt-bridge-logs-")
        print(f"pjrt-bridge: the logs are in {arguments.log_dir}", file=sys.stderr)

    def shows(local_rank: int, number: int) -> bool:
        is_hidden = hidden(local_rank) & ~teed(local_rank) & number
        return not is_hidden and (not only or local_rank in only)

    return shows if only or redirects else None


def tag(arguments: argparse.Namespace) -> Callable[[int, int], str] | None:
    """`Settings.tag`."""
    text = arguments.log_line_prefix_template or os.environ.get(_PREFIX_TEMPLATE)
    if not text:
        return None
    fixed = {"role_name": arguments.role or "default", "hostname": socket.gethostname()}
    template = string.Template(text)
    return lambda rank, local_rank: template.safe_substitute(
        fixed, rank=rank, local_rank=local_rank
    )


def add_variables(arguments: argparse.Namespace, plan: LaunchPlan) -> None:
    """Adds to the plan the rest of what scripts read under torchrun."""
    run_id = arguments.rdzv_id or os.environ.get(RUN_ID) or str(uuid.uuid4())
    defaults = {
        RESTART_COUNT: "0",
        MAX_RESTARTS: "0",
        "ROLE_NAME": "default",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
    }
    variables: EnvironmentChanges = {k: os.environ.get(k, value) for k, value in defaults.items()}
    variables["ROLE_NAME"] = arguments.role or variables["ROLE_NAME"]
    variables["ROLE_WORLD_SIZE"] = plan.shared_environment["WORLD_SIZE"]
    # Record the id as the outer launcher's too. Otherwise a worker would take it for the sign of a
    # torchrun that was started inside our launch.
    variables[RUN_ID] = variables[f"PJRT_BRIDGE_OUTER_{RUN_ID}"] = run_id
    plan.shared_environment.update(variables)
    for worker in plan.worker_environments:
        worker["ROLE_RANK"] = worker["RANK"]

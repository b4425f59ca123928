"""What the caller, the template, a launch's keeper and its workers say to each other."""

import signal
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pjrt_bridge._values import EnvironmentChanges

# Makes a worker write every thread's stack to its stack file.
STACK_SIGNAL = signal.SIGRTMIN + 3


def stack_file(directory: Path, local_rank: int) -> Path:
    return directory / f"stack-{local_rank}"


@dataclass
class FunctionJob:
    """Its payloads are the registered accelerators, then the function with its arguments."""

    main_module: dict[str, str]
    argv: list[str]
    replica_count: int


@dataclass
class ScriptJob:
    argv: list[str]
    is_module: bool


@dataclass
class ProgramJob:
    argv: list[str]
    path: str


Job = FunctionJob | ScriptJob | ProgramJob


# From the caller to the template, and the template's answers.


@dataclass
class TemplateOrder:
    caller_pid: int
    preloads: tuple[str, ...]
    forbidden: tuple[str, ...]


@dataclass
class Launch:
    """Comes with LaunchDescriptors, then the job's payloads."""

    job: Job
    directory: Path
    sys_path: list[str]
    shared_environment: EnvironmentChanges
    worker_environments: list[EnvironmentChanges]
    fresh: bool  # Whether each worker is a new interpreter, not a fork.
    relayed: tuple[int, ...]  # Which of descriptors 1 and 2 are pipes to the caller.
    patience: float  # How long a worker that has failed waits for its own threads and children.


class LaunchDescriptors(NamedTuple):
    control: int  # Between the caller and the keeper.
    reports: int  # From every worker to the caller.
    directory: int  # The caller's working directory.
    stdin: int
    stdout: int
    stderr: int


@dataclass
class Accepted:
    pass


@dataclass
class Refused:
    """The template's preloads cannot be forked."""

    reason: str
    missing_module: str | None = None


# On a launch's control socket. The caller's signal handler also sends a signal as a bare byte.


@dataclass
class SendSignal:
    number: int
    local_ranks: list[int]


@dataclass
class Started:
    """Comes with the pipes of the relayed descriptors."""

    local_rank: int
    pid: int


@dataclass
class Exited:
    local_rank: int
    exit_code: int  # Negative for a signal.


@dataclass
class PassedOn:
    """The workers have got, or are about to get, a signal that the caller got."""

    number: int


@dataclass
class Broken:
    """The keeper cannot go on."""

    reason: str


# From a worker to the caller.


@dataclass
class Returned:
    """Comes with a file that holds the pickled result."""

    local_rank: int
    ordinal: int


@dataclass
class Raised:
    local_rank: int
    ordinal: int
    summary: str
    traceback: str
    pickled: bytes | None
    is_exit: bool  # SystemExit.


@dataclass
class Debugging:
    local_rank: int
    active: bool

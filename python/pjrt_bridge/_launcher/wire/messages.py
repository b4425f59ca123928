"""What the caller, the template, a launch's keeper and its workers say to each other.

The calls of a group are in `calls`, and what is published without a channel in `listing`,
`samples` and `lessons`.

Each method that `dataclass` generates is compiled at every start, so a message has only `__init__`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pjrt_bridge._launcher.system.family import Family
from pjrt_bridge._launcher.system.signal_state import SignalState
from pjrt_bridge._launcher.wire.forecast import Forecast, LeftOut
from pjrt_bridge._values import EnvironmentChanges


@dataclass(eq=False, repr=False)
class FunctionJob:
    """Comes with the descriptors of a parcel that holds the function and its arguments."""

    pickled: bytes | None  # That parcel's.
    argv: list[str]
    command: list[str]  # The caller's `sys.orig_argv`.
    main_module: dict[str, str]
    replica_count: int
    accelerators: bytes  # Those that the caller has registered, pickled.
    family: Family
    preparations: list[Callable[[], None]]  # What libraries want done before any import.
    choices: frozenset[str]  # Variables that importing the user's modules again may not change.
    call_settings: object  # For `_frameworks.apply_call_settings`.


class PlainJob(FunctionJob):
    """Its workers are mere processes, as multiprocessing's are. They get no variables, print their
    own errors, return nothing, and are not stopped when one of them fails.
    """


class LastingJob(FunctionJob):
    """Its workers only unpickle that parcel. They then take calls until the caller hangs up."""

    direct: tuple[int, ...] = ()  # As in `calls.Surroundings`, until the first call.


@dataclass(eq=False, repr=False)
class ScriptJob:
    argv: list[str]
    command: list[str]  # The one that would run it without us, for `sys.orig_argv`.
    # The module to run: None for a file, and "__main__" for a directory or an archive.
    module: str | None
    choices: frozenset[str] = frozenset()  # Variables that the script may not change.


@dataclass(eq=False, repr=False)
class ProgramJob:
    argv: list[str]
    path: str


Job = FunctionJob | ScriptJob | ProgramJob


# From the caller to the template, and the template's answers.


@dataclass(frozen=True)
class Recipe:
    """What a template has in common with every launch that it serves."""

    interpreter: tuple[str, ...]
    our_package: str
    named: tuple[str, ...] | None  # The modules that `preload` names, or None to choose them.
    forbidden: tuple[str, ...]  # Packages that each worker must import for itself.
    confinement: tuple[object, ...]
    filter_origin: object


@dataclass(eq=False, repr=False)
class TemplateOrder:
    """The first message to a new template."""

    caller_pid: int
    recipe: Recipe
    addresses: tuple[str, ...]  # For one that is kept warm: it listens at the first that is free.
    getenv_log: int  # The descriptor through which it has preloaded libgetenv_log.so.


@dataclass(eq=False, repr=False)
class Needs:
    """Asks a template to get ready for a launch. Comes with the working directory's descriptor.

    The template sends a bare byte at once, then Importing before each import, then Ready or Unfit.
    """

    recipe: Recipe
    forecast: Forecast
    environment: dict[str, str]  # For the imports.
    varying: dict[str, str]  # What workers get only after the fork, with the first one's values.
    sys_path: list[str]
    argv: list[str]
    idle_seconds: float  # How long to wait for another launch after this one.
    left_out: tuple[LeftOut, ...] = ()  # For a new template: what spoiled those before it.
    or_retire: bool = False  # Whether, if it is unfit, it must make room for another.


@dataclass(eq=False, repr=False)
class Importing:
    name: str


@dataclass(eq=False, repr=False)
class Ready:
    pid: int
    held: list[tuple[str, float]]  # Each import, and the seconds that it took.
    packages: set[str]  # All that those have brought.
    rehearsed: dict[str, float]  # The seconds of each library that workers import for themselves.
    left_out: list[LeftOut]
    missing: list[str]  # Modules that do not exist.
    # By a variable that the job may set, a named preload that read it.
    read_too_soon: dict[str, str]
    is_news: bool  # Whether no earlier launch was given these same reasons for not preloading.


@dataclass(eq=False, repr=False)
class Unfit:
    reason: str
    last_used: float | None = None  # On the monotonic clock. None if it will serve nobody again.
    left_out: LeftOut | None = None  # What a new template must leave out to do better.


@dataclass(eq=False, repr=False)
class LaunchOrder:
    """Comes with LaunchDescriptors, then the job's own."""

    job: Job
    directory: Path
    sys_path: list[str]
    environment: dict[str, str]  # Before the changes that follow.
    shared_environment: EnvironmentChanges
    worker_environments: list[EnvironmentChanges]
    worker_cpus: list[list[int]]  # Empty unless the workers are bound.
    fresh: bool  # Whether each worker is a new interpreter, not a fork.
    piped: tuple[int, ...]  # Which of descriptors 1 and 2 are pipes to the caller.
    pipes_by_replica: bool  # Whether each replica of a process has pipes of its own.
    grace_period: float
    stall_timeout: float | None
    signals: SignalState


class LaunchDescriptors(NamedTuple):
    control: int  # Between the caller and the keeper.
    reports: int  # From every worker to the caller.
    tracker: int  # To the caller's resource tracker.
    directory: int  # The caller's working directory.
    stdin: int
    stdout: int
    stderr: int


@dataclass(eq=False, repr=False)
class Accepted:
    pass


@dataclass(eq=False, repr=False)
class WorkerOrder:
    """From the keeper to a worker."""

    launch: LaunchOrder
    local_rank: int
    given: LaunchDescriptors
    stack_file: int
    payloads: list[int]  # The job's own descriptors.


# On a launch's control socket. The caller's signal handler also sends a signal as a bare byte.


@dataclass(eq=False, repr=False)
class SendSignal:
    number: int
    local_ranks: list[int]


@dataclass(eq=False, repr=False)
class Started:
    """Comes with the pipes of the piped descriptors."""

    local_rank: int
    pid: int


@dataclass(eq=False, repr=False)
class Exited:
    local_rank: int
    exit_code: int  # Negative for a signal.
    crash: str  # Its stacks, if it crashed.
    peak_bytes: int
    lacked_memory: bool  # It died of SIGKILL, and the out-of-memory killer acted in its cgroup.


@dataclass(eq=False, repr=False)
class PassedOn:
    """The workers have got, or are about to get, a signal that the caller got."""

    number: int


@dataclass(eq=False, repr=False)
class Broken:
    """The keeper cannot go on."""

    reason: str


@dataclass(eq=False, repr=False)
class LeftRunning:
    """Every worker succeeded, but the keeper then had to end these programs."""

    programs: list[str]


# From a worker to the caller.


@dataclass(eq=False, repr=False)
class Returned:
    """Comes with the descriptors of a parcel that holds the result."""

    local_rank: int
    ordinal: int
    pickled: bytes | None  # That parcel's.


@dataclass(eq=False, repr=False)
class Raised:
    local_rank: int
    ordinal: int
    summary: str
    traceback: str
    pickled: bytes | None
    is_exit: bool  # SystemExit, KeyboardInterrupt, or the like.
    is_interrupt: bool
    is_for_caller: bool  # A verdict on the whole launch, which the caller raises as it is.
    lost_peer: bool  # Whether it is what the failure of another rank causes.
    # A ConnectionError or EOFError. Another rank's failure may cause that too, but it has too many
    # other causes for the launch to wait for such a failure.
    lost_connection: bool


@dataclass(eq=False, repr=False)
class Opened:
    """Comes with the pipes of a replica other than its process's first."""

    local_rank: int
    replica: int


@dataclass(eq=False, repr=False)
class Numbered:
    """A framework has given a replica its rank."""

    local_rank: int
    replica: int
    ordinal: int


@dataclass(eq=False, repr=False)
class Debugging:
    local_rank: int
    active: bool


@dataclass(eq=False, repr=False)
class Listening:
    """From a lasting worker. Comes with a channel to its attendant, then one to each replica."""

    local_rank: int


@dataclass(eq=False, repr=False)
class Waiting:
    """A worker has begun a long wait for others. Its `listing.Progress` says more."""

"""The form in which each library's file describes it."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pjrt_bridge._errors import FailedPreconditionError

# A pickler's `reducer_override`: returns NotImplemented for an object that is not its concern.
Reducer = Callable[[Any], Any]


# Stand for the working directory and the command line, where variables' names are listed.
DIRECTORY, ARGUMENTS = "=directory", "=arguments"

# Memory smaller than this is not worth a block.
SMALLEST_BLOCK = 256 << 10


@dataclass(frozen=True)
class Journey:
    """How the values in one pickle travel."""

    on_cpu: bool  # Whether reading the pickle must wake no driver.
    # Writes memory beside the pickle, given its address, its size, and the offset within a page at
    # which the reader's allocation will begin. What it returns arrives as a `blocks.Block`.
    write_block: Callable[[int, int, int], object] | None = None
    # Only for arguments, in which shared memory stays shared. Keeps an object for the launch.
    keep: Callable[[object], None] | None = None
    shares_all: bool = False  # Whether all that multiprocessing would share is shared.
    is_result: bool = False  # Whether its reader is outside the job, and cannot ask other ranks.


class RefusedError(TypeError):
    """From a reducer, for a value that could be pickled but would not work where it arrives."""

    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(reason)
        self.advice = advice


@dataclass(frozen=True)
class Framework:
    """A hook is given the library's top module, and is called only if the process imported it."""

    package: str
    # Whether it is preloaded unasked. The tests' test_vouching.py must show it safe.
    is_vouched: bool = False
    # If a job imports the key, it nearly always comes to these lazy modules, so they are held too.
    companions: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Patterns for a job's code that changes what its lazy modules would find, such as a default
    # dtype. Each key is a word that any match contains, which is quicker to search for.
    settings: dict[bytes, bytes] = field(default_factory=dict)
    # By the name of one of its modules, the variables that importing that module reads, and that
    # an arrival reads again or that have no lasting effect. DIRECTORY is the working directory.
    harmless_reads: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # For a module whose import goes through all variables, or runs a program: the prefix of those
    # that matter to it.
    scans: dict[str, str] = field(default_factory=dict)
    # The names of threads that its import starts, and that a fork can do without.
    forkable_threads: tuple[str, ...] = ()
    # By the name of one of its modules, what makes that module's seeds and ids a new fork's own.
    renewals: dict[str, Callable[[Any], None]] = field(default_factory=dict)
    # The same for what depends on the job's earlier lines. It is done when the job imports it.
    arrivals: dict[str, Callable[[Any], None]] = field(default_factory=dict)
    # At a fork's exit, lets go of what the library holds for that process. It is not torn down.
    before_teardown: Callable[[Any], None] | None = None
    # Makes the reducer for one pickle.
    reducer: Callable[[Any, Journey], Reducer] | None = None
    # The names of its classes that hold only settings, which a pool copies at `submit`.
    configurations: tuple[str, ...] = ()
    # In the caller: returns what each worker must call before it imports the user's modules.
    preparation: Callable[[Any], Callable[[], None]] | None = None
    # Whether an exception is a verdict on the whole launch, for the caller to raise as it is.
    is_verdict: Callable[[Any, BaseException], bool] | None = None
    # A pattern for the errors that it raises in the peers of a worker that has gone.
    lost_peer: str | None = None
    # By the name of one of its modules, what a worker changes in that module once it is imported.
    remedies: dict[str, Callable[[Any], None]] = field(default_factory=dict)
    # Modules whose `weakref.finalize` callbacks are slow and have no effect outside the process.
    idle_finalizers: tuple[str, ...] = ()
    # Programs that it starts to clean up after its processes, and that then end by themselves.
    helpers: tuple[str, ...] = ()


def required(owner: Any, name: str) -> Any:
    """An attribute that we change or rely on, and that its library does not promise to keep."""
    if hasattr(owner, name):
        return getattr(owner, name)
    raise lacking(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")


def lacking(what: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"pjrt-bridge relies on {what}, which the installed version of its library lacks.",
        "Install a version that the manual's page on frameworks names, or upgrade pjrt-bridge.",
    )


@contextlib.contextmanager
def optional_remedy() -> Iterator[None]:
    """For a change to a library, without which the job runs as it would under another launcher."""
    try:
        yield
    except FailedPreconditionError as error:
        print(f"{error.message} The job goes on without that remedy. {error.hint}", file=sys.stderr)

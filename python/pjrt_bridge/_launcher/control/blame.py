"""Which worker's failure ended a launch, and how to say so."""

import contextlib
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field

from pjrt_bridge._errors import DeadlineExceededError, Error, WorkerError
from pjrt_bridge._launcher.system import processes, stack_text
from pjrt_bridge._launcher.wire import pickling
from pjrt_bridge._launcher.wire.messages import Raised
from pjrt_bridge._launcher.wire.parcel import Parcel

# A longer traceback is cut in the message. The error's `traceback` keeps all of it.
_LONGEST_DETAILS = 100_000


@dataclass
class WorkerRecord:
    """What the caller knows of one worker process."""

    ordinals: list[int]  # Its replicas' ranks.
    expected_results: int
    unnumbered: set[int] = field(default_factory=set)  # Replicas whose ranks may yet change.
    pid: int = 0
    results: dict[int, Parcel] = field(default_factory=dict)
    raised: Raised | None = None
    exit_code: int | None = None  # Negative for a signal.
    signals_sent: set[int] = field(default_factory=set)  # By the caller, to stop it.
    told_to_stop_first: bool = False  # Whether that came before its exception.
    stack: str = ""
    peak_bytes: int = 0
    lacked_memory: bool = False

    @property
    def rank(self) -> int:
        return self.raised.ordinal if self.raised else self.ordinals[0]

    def rank_of(self, replica: int, insist: bool) -> int | None:
        return self.ordinals[replica] if insist or replica not in self.unnumbered else None

    @property
    def is_running(self) -> bool:
        return bool(self.pid) and self.exit_code is None

    @property
    def signal(self) -> int | None:
        return -self.exit_code if self.exit_code is not None and self.exit_code < 0 else None

    @property
    def failed(self) -> bool:
        if self.raised or self.exit_code is None:
            return self.raised is not None
        return self.exit_code != 0 or len(self.results) < self.expected_results

    @property
    def has_finished(self) -> bool:
        return self.exit_code == 0 and not self.failed

    @property
    def lost_a_peer(self) -> bool:
        return bool(self.raised and self.raised.lost_peer)

    @property
    def was_interrupted(self) -> bool:
        return self.raised.is_interrupt if self.raised else self.signal == signal.SIGINT

    @property
    def was_stopped(self) -> bool:
        """Whether its end is explained by the caller's signals."""
        if self.raised:
            return self.told_to_stop_first
        return self.signal in self.signals_sent if self.signal else bool(self.signals_sent)

    @property
    def is_worth_telling(self) -> bool:
        """Whether it failed in some way other than by obeying a signal to stop."""
        if self.raised:
            return not self.lost_a_peer and not self.raised.is_exit
        return self.signal not in (None, signal.SIGTERM, signal.SIGINT, *self.signals_sent)

    def outcome(self) -> str:
        if self.raised:
            return f"raised {self.raised.summary}"
        if self.signal:
            verb = "stopped with" if self.was_stopped else "killed by"
            return f"was {verb} {processes.signal_name(self.signal)}"
        if self.exit_code is None:
            return "was still running"
        if not self.failed:
            return "finished"
        without = " without a result" if len(self.results) < self.expected_results else ""
        return f"exited with status {self.exit_code}{without}"


class CallRecord(WorkerRecord):
    """The same for one replica of a lasting worker, in one call."""

    has_returned = False

    @property
    def has_finished(self) -> bool:
        return self.has_returned

    def outcome(self) -> str:
        if self.has_finished:
            return "finished"
        if self.raised and not self.told_to_stop_first:
            return super().outcome()
        return "was interrupted" if self.raised else "was still running"


def _implausibility(worker: WorkerRecord) -> tuple[bool, ...]:
    lost_connection = bool(worker.raised and worker.raised.lost_connection)
    is_verdict = bool(worker.raised and worker.raised.is_for_caller)
    return worker.was_stopped, worker.lost_a_peer, is_verdict, lost_connection


def find_culprit(failures: Sequence[WorkerRecord]) -> WorkerRecord:
    """The first of `failures` that is not a mere consequence of another."""
    return min(failures, key=_implausibility)


def failure_error(culprit: WorkerRecord, workers: Sequence[WorkerRecord]) -> BaseException:
    """Unpickles the worker's exception, which may import the user's modules."""
    cause = _rebuild_exception(culprit)
    if cause and culprit.raised and culprit.raised.is_for_caller:
        return cause
    error = describe_failure(culprit, workers)
    error.__cause__ = cause
    return error


def with_hint(error: BaseException, hint: str) -> BaseException:
    if isinstance(error, Error):
        error.hint = f"{error.hint}\n{hint}".strip()
    return error


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_DETAILS:
        return text
    half, left_out = _LONGEST_DETAILS // 2, len(text) - _LONGEST_DETAILS
    return f"{text[:half]} ... ({left_out} more characters) ... {text[-half:]}"


def describe_failure(culprit: WorkerRecord, workers: Sequence[WorkerRecord]) -> WorkerError:
    details = culprit.raised.traceback if culprit.raised else culprit.stack
    lines = [f"Rank {culprit.rank} (pid {culprit.pid}) {culprit.outcome()}"]
    lines += ["", _shortened(details).rstrip(), ""] if details else []
    lines += [f"Rank {other.rank} {other.outcome()}" for other in workers if other is not culprit]
    error = WorkerError("\n".join(lines).rstrip(), _hint(culprit, workers))
    error.rank, error.pid, error.traceback = culprit.rank, culprit.pid, details
    if culprit.signal is None:
        error.exit_code = culprit.exit_code
    elif culprit.raised and culprit.signal in culprit.signals_sent:
        error.exit_code = 1  # It had failed, and was only slow to leave.
    else:
        error.signal = culprit.signal
    return error


def _rebuild_exception(worker: WorkerRecord) -> BaseException | None:
    with contextlib.suppress(Exception):  # Its text and traceback are in the message anyway.
        if worker.raised and worker.raised.pickled:
            rebuilt = pickling.unpack(worker.raised.pickled)
            return rebuilt if isinstance(rebuilt, BaseException) else None
    return None


def _hint(culprit: WorkerRecord, workers: Sequence[WorkerRecord]) -> str:
    if culprit.lost_a_peer:
        if finished := [str(w.rank) for w in workers if w.has_finished]:
            return (
                f"It lost a peer, and rank {', '.join(finished)} had finished. Make every rank "
                "call the same collectives, the same number of times."
            )
        return "It lost a peer. If the job spans hosts, look for the cause on the others."
    if culprit.signal == signal.SIGKILL and not culprit.raised:
        memory = f"Its memory had reached {culprit.peak_bytes / 1e6:.0f} MB."
        if culprit.lacked_memory:
            return (
                f"{memory} Its control group shows that the out-of-memory killer has acted: raise "
                "the job's memory limit, or try fewer workers or a smaller batch."
            )
        return (
            f"{memory} SIGKILL often comes from the out-of-memory killer: check `dmesg` and the "
            "job's memory limit, and try fewer workers or a smaller batch."
        )
    if culprit.exit_code == 0:
        return "Return from the function in place of exiting."
    return ""


def timeout_error(seconds: float | None, workers: Sequence[WorkerRecord]) -> DeadlineExceededError:
    sections = [f"The workers did not finish within {seconds:g} s."]
    late = {}
    for worker in workers:
        if worker.stack and not worker.has_finished and (worker.was_stopped or not worker.raised):
            late[worker.rank] = _shortened(worker.stack)
            continue
        state = "was still running" if worker.was_stopped else worker.outcome()
        details = worker.raised.traceback if worker.raised and not worker.was_stopped else ""
        sections.append(
            f"Rank {worker.rank} (pid {worker.pid}) {state}\n{_shortened(details)}".rstrip()
        )
    sections += [stack_text.grouped(late, "still running")] if late else []
    return DeadlineExceededError(
        "\n\n".join(sections),
        "Raise the timeout, or look for a rank that is not where the others are waiting for it.",
    )

"""When a launch's workers are stopped: a state machine that is told the time, and does nothing."""

import enum
import math

# After SIGUSR1 or SIGUSR2 the workers may be saving, so for this long a failure stops no other.
# Those signals may also be routine, hence the limit. After SIGTERM there is none.
CHECKPOINT_SECONDS = 600
# If a worker fails with a lost connection, we wait at least this long for the peer's own error.
SECONDS_FOR_CAUSE = 1.0


class State(enum.Enum):
    RUNNING = "all is well, until the timeout"
    TIMED_OUT = "the workers will be stopped, once it is known where they are"
    DOOMED = "the workers will be stopped, once a cause or a checkpoint has had its time"
    INTERRUPTED = "they have had Ctrl-C, and are in its grace period"
    STOPPING = "they have had SIGTERM, and are in their grace period"
    KILLED = "they have had SIGKILL"
    PREEMPTED = "SIGTERM was passed on, and they take as long as they need"


class Action(enum.Enum):
    INTERRUPT = "send SIGINT"
    TIME_OUT = "note where each worker is, and say when that is done"
    TERMINATE = "send SIGTERM"
    KILL = "send SIGKILL"


class StopPolicy:
    """Times are moments on one monotonic clock."""

    def __init__(self, deadline: float, grace_period: float) -> None:
        self.state = State.RUNNING
        self.deadline = deadline
        self.checkpoint_ends = -math.inf
        self._grace_period = grace_period
        self._leave_state_at = math.inf  # When DOOMED, INTERRUPTED or STOPPING.
        self._is_interrupt_due = False
        self._paused_since: float | None = None

    def worker_failed(self, now: float, is_symptom: bool) -> None:
        # A peer that it lost may still be on its way out, with the real error. And a SIGINT that
        # it got may be for the whole job, whose other workers are saving.
        self._doom(now + is_symptom * max(self._grace_period, SECONDS_FOR_CAUSE))

    def interrupt_requested(self, now: float) -> None:
        """By Ctrl-C. Workers that have had SIGTERM from us are left to their grace period."""
        if self.state in (State.RUNNING, State.TIMED_OUT, State.DOOMED, State.PREEMPTED):
            self.state, self._leave_state_at = State.INTERRUPTED, now
            self._is_interrupt_due, self.checkpoint_ends = True, -math.inf

    def stop_requested(self, now: float) -> None:
        """By `stop()`. It ends any wait for a checkpoint, but not the grace period after Ctrl-C."""
        self.checkpoint_ends = -math.inf
        if self.state is State.PREEMPTED:
            self.state, self._leave_state_at = State.DOOMED, now
        self._doom(now)

    def kill_requested(self, now: float) -> None:
        self.checkpoint_ends = -math.inf
        self.state, self._leave_state_at = State.STOPPING, now

    def stacks_noted(self, now: float) -> None:
        if self.state is State.TIMED_OUT:
            self.state, self._leave_state_at, self.checkpoint_ends = State.DOOMED, now, -math.inf

    def sigterm_passed_on(self) -> None:
        if self.state is not State.KILLED:
            self.state = State.PREEMPTED

    def checkpoint_signal_passed_on(self, now: float) -> None:
        self.checkpoint_ends = now + CHECKPOINT_SECONDS

    def set_paused(self, now: float, paused: bool) -> None:
        """Time in a debugger does not count towards the timeout."""
        if self._paused_since is not None:
            self.deadline += now - self._paused_since
        self._paused_since = now if paused else None

    def next_action_at(self) -> float:
        deadline = self.deadline if self._paused_since is None else math.inf
        patience_ends = max(self._leave_state_at, self.checkpoint_ends)
        return {
            State.RUNNING: deadline,
            State.DOOMED: min(deadline, patience_ends),
            State.INTERRUPTED: patience_ends,
            State.STOPPING: patience_ends,
        }.get(self.state, math.inf)

    def take_action(self, now: float) -> Action | None:
        """What is due, if anything. The state moves on as though it had been done."""
        if now < self.next_action_at():
            return None
        if self.state is State.STOPPING:
            self.state = State.KILLED
            return Action.KILL
        if self._is_interrupt_due:
            self._is_interrupt_due, self._leave_state_at = False, now + self._grace_period
            return Action.INTERRUPT
        if self.state is State.RUNNING:
            self.state = State.TIMED_OUT
            return Action.TIME_OUT
        self.state, self._leave_state_at = State.STOPPING, now + self._grace_period
        self.checkpoint_ends = -math.inf
        return Action.TERMINATE

    def _doom(self, stop_at: float) -> None:
        if self.state in (State.RUNNING, State.DOOMED):
            self.state, self._leave_state_at = State.DOOMED, min(self._leave_state_at, stop_at)

"""When workers are stopped, with no process and no clock."""

import math

import pytest

from pjrt_bridge._launcher.control.stop_policy import Action, StopPolicy

INTERRUPT, TIME_OUT, TERMINATE, KILL = Action


def schedule(*events):
    """What is done and when, with a timeout at 100 and a grace period of 5."""
    policy, done, now = StopPolicy(100, 5), [], 0
    for moment, method, *arguments in (*events, (math.inf, "")):
        while (now := max(now, policy.next_action_at())) < moment:
            assert policy.take_action(policy.next_action_at() - 0.01) is None
            done.append((now, policy.take_action(now)))
        now = moment
        if method == "sigterm_passed_on":
            policy.sigterm_passed_on()
        elif method:
            getattr(policy, method)(moment, *arguments)
    return done


FAILURE, SYMPTOM = ("worker_failed", False), ("worker_failed", True)
SIGTERM, SIGUSR1, STOP = "sigterm_passed_on", "checkpoint_signal_passed_on", "stop_requested"
CTRL_C = "interrupt_requested"


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([(101, "stacks_noted")], [(100, TIME_OUT), (101, TERMINATE), (106, KILL)]),
        ([(101, "kill_requested")], [(100, TIME_OUT), (101, KILL)]),
        ([(10, *FAILURE), (12, *FAILURE)], [(10, TERMINATE), (15, KILL)]),
        ([(10, *SYMPTOM)], [(15, TERMINATE), (20, KILL)]),
        ([(10, *SYMPTOM), (11, *FAILURE)], [(11, TERMINATE), (16, KILL)]),
        ([(98, *SYMPTOM)], [(100, TERMINATE), (105, KILL)]),
        ([(10, SIGTERM), (11, *FAILURE)], []),
        ([(10, *FAILURE), (11, SIGTERM)], [(10, TERMINATE)]),
        ([(10, SIGTERM), (200, STOP)], [(200, TERMINATE), (205, KILL)]),
        ([(10, SIGUSR1), (11, *FAILURE)], [(100, TERMINATE), (105, KILL)]),
        ([(10, SIGUSR1), (11, *FAILURE), (12, STOP)], [(12, TERMINATE), (17, KILL)]),
        ([(10, STOP), (11, STOP), (12, "kill_requested")], [(10, TERMINATE), (12, KILL)]),
        (
            [(98, CTRL_C), (99, *FAILURE), (99, CTRL_C)],
            [(98, INTERRUPT), (103, TERMINATE), (108, KILL)],
        ),
        ([(10, CTRL_C), (11, "kill_requested")], [(10, INTERRUPT), (11, KILL)]),
        ([(10, *FAILURE), (11, CTRL_C)], [(10, TERMINATE), (15, KILL)]),
        ([(10, SIGUSR1), (11, CTRL_C)], [(11, INTERRUPT), (16, TERMINATE), (21, KILL)]),
        ([(10, "set_paused", True), (510, "set_paused", False)], [(600, TIME_OUT)]),
    ],
)
def test_what_is_done_and_when(events, expected):
    assert schedule(*events) == expected

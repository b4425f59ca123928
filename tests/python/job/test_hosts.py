"""Hosts agree, or say that they do not. Each host is a network namespace."""

import ast
import sys

import pytest

from support import network
from support.hosts import srun
from support.running import PROGRAMS, together

pytestmark = pytest.mark.slow

PROGRAM = PROGRAMS / "cluster/hosts.py"
REFUSED = 0  # As nprocs.


def launch_on_hosts(*launches, **variables):
    """Gives each host its list of launches. No MASTER_PORT is set, so they must derive it alike."""
    variables["GLOO_SOCKET_IFNAME"] = "eth0"
    with network.hosts(len(launches)) as prefixes:
        step = [
            (
                [*prefix, sys.executable, PROGRAM, repr(own)],
                srun(index, [1] * len(launches), network.address(0), **variables),
            )
            for index, (prefix, own) in enumerate(zip(prefixes, launches, strict=True))
        ]
        return [ast.literal_eval(printed) for printed in together(step)]


def gathered(label, count=2):
    return [(label, rank) for rank in range(count)]


def test_groups_and_exchanges_follow_each_other_on_one_port():
    launches = [("everything", "a", 2)]
    values = gathered("a", 4)
    assert launch_on_hosts(launches, launches) == [[[6, values, 6, 6, 6, 6, values]]] * 2


def test_callers_may_exchange_before_and_after_their_launches():
    launches = [("gather", "a", None), ("plain_group", "", 2), ("gather", "b", 1)] * 2
    assert launch_on_hosts(launches, launches) == [[gathered("a"), 6, gathered("b")] * 2] * 2


def test_different_counts_are_an_error_on_both_hosts_whoever_meets():
    counts = [("gather", 2, 1), ("plain_group", 1, 2), ("managed_group", 2, 1), ("gather", 1, 1)]
    outcomes = launch_on_hosts(
        *([(name, "a", both[index]) for name, *both in counts] for index in range(2))
    )
    for *errors, last in outcomes:
        assert last == gathered("a")
        for error, (_, first, second) in zip(errors, counts, strict=False):
            assert f"host 0 started {first} worker" in error
            assert f"for a world of {2 * first}, but host 1 started {second} worker" in error


def test_a_distributed_client_checks_the_counts_and_needs_no_store(host, fake_plugin):
    host.gpus(2)
    outcomes = launch_on_hosts(
        *([("client", "a", count), ("client", "b", 2)] for count in (2, 1)),
        PJRT_BRIDGE_CUDA_PLUGIN=fake_plugin,
    )
    for error, devices in outcomes:
        assert "host 0 started 2 workers for a world of 4, but host 1 started 1 worker" in error
        assert devices == 4


@pytest.mark.parametrize("refuser", [0, 1])
def test_a_launch_that_one_host_refuses_leaves_them_together(refuser):
    plans = [  # What the host that refuses does, and what the other does.
        (("idle", "skipped", REFUSED), ("idle", "skipped", 1)),
        (("idle", "port", 1), ("idle", "port", 1)),
        (("gather", "lost", REFUSED), ("gather", "lost", 1)),
        (("gather_and_linger", "next", 1), ("gather_and_linger", "next", 1)),
        (("gather", "retried", REFUSED), None),
        (("gather", "retried", 1), ("gather", "retried", 1)),
        (("gather", "last", 1), ("gather", "last", 1)),
    ]
    launches = [[pair[index != refuser] for pair in plans] for index in range(2)]
    outcomes = launch_on_hosts(*([each for each in own if each] for own in launches))
    refusing, other = outcomes[refuser], outcomes[1 - refuser]
    assert refusing[1] == other[1]
    assert "Hosts are in different launches" in other[2]
    assert refusing[3] == other[3] == gathered("next")
    assert refusing[-2:] == other[-2:] == [gathered("retried"), gathered("last")]

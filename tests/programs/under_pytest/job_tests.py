"""A user's tests of distributed code, for a pytest of their own to run."""

import unittest

import pytest

import pjrt_bridge as pb


def compare(rank):
    shards = [rank, 7]
    assert shards == [0, 7]


def skip(rank):
    pytest.skip("needs more devices")


def skip_as_unittest(rank):
    raise unittest.SkipTest("needs a network")


def only_in_a_worker(rank):
    return rank + 1


@pytest.mark.parametrize("fn", [compare, skip, skip_as_unittest, only_in_a_worker])
@pytest.mark.parametrize("preload", [None, False])
def test_in_workers(fn, preload):
    pb.spawn(fn, nprocs=2, preload=preload, max_restarts=1)

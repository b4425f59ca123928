"""Tests that share two workers: `pytest test_with_group.py`."""

from collections.abc import Iterator

import pytest

import pjrt_bridge as pb


@pytest.fixture(scope="session")
def workers() -> Iterator[pb.Group]:
    with pb.Group(2, accelerator="cpu") as group:
        yield group


@pytest.fixture
def group(workers: pb.Group) -> pb.Group:
    workers.run(lambda rank: pb.state().clear())
    return workers


def check_sum(rank: int, scale: int) -> None:
    assert sum(pb.all_gather(rank * scale)) == scale


@pytest.mark.parametrize("scale", range(100))
def test_sum(group: pb.Group, scale: int) -> None:
    group.run(check_sum, [scale], timeout=60)

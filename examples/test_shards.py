"""A test of distributed code: `pytest test_shards.py`."""

import pytest

import pjrt_bridge as pb


def check_shard(rank: int, rows: range) -> list[int]:
    shard = rows[rank :: pb.world_size()]
    assert len(shard) == len(rows) // pb.world_size()
    return list(shard)


@pytest.mark.parametrize("count", [1, 3])
def test_shards_cover_the_data(count: int) -> None:
    shards = pb.spawn(check_shard, [range(12)], count, accelerator="cpu", timeout=60)
    assert sorted(row for shard in shards for row in shard) == list(range(12))

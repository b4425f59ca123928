"""`pjrt-bridge ps`, and our processes' titles."""

import json
import os
import re
import time

import psutil

import pjrt_bridge as pb
from pjrt_bridge._launcher.wire import listing
from support.running import COMMAND, run, wait_until
from support.workers import announce, announced


def own_launches(*flags):
    found = json.loads(run(COMMAND, "ps", "--json", *flags).stdout)
    return [each for each in found["launches"] if each["pid"] == os.getpid()], found["templates"]


def test_it_shows_ranks_devices_and_stacks(host, tmp_path, monkeypatch):
    def odd_one_out():
        time.sleep(1000)

    def work(rank):
        announce(tmp_path / str(rank))
        return odd_one_out() if rank == 1 else time.sleep(1000)

    host.gpus(4)
    launch = pb.start(work, devices="cuda:3,cuda:0,cuda:1", timeout=120)
    try:
        pids = announced(*[tmp_path / str(rank) for rank in range(3)])
        assert launch.pids() == pids
        (found,), templates = own_launches()
        assert [(each["rank"], each["pid"], each["device"]) for each in found["workers"]] == [
            *zip(range(3), pids, ["cuda:3", "cuda:0", "cuda:1"], strict=True)
        ]
        assert all(
            each["memory_bytes"] > 1e6 and 0 < each["age_seconds"] < 120
            for each in found["workers"]
        )
        wait_until(
            lambda: (
                [
                    "odd_one_out" in each["stack"]
                    for each in own_launches("--stacks")[0][0]["workers"]
                ]
                == [False, True, False]
            )
        )
        sections = rf"(?s)Launch by {os.getpid()},.*cuda:3.*Rank 1:.*Ranks 0, 2:"
        wait_until(lambda: re.search(sections, run(COMMAND, "ps", "--stacks").stdout))

        worker = psutil.Process(pids[2])
        family = [worker, *worker.parents()[:2]]
        assert [each.name() for each in family] == ["pjrt-rank-2", "pjrt-keeper", "pjrt-template"]
        assert worker.cmdline()[:3] == ["pjrt-bridge", "rank", "2"]
        assert family[2].pid in [each["pid"] for each in templates]
        assert not launch.wait(0)

        monkeypatch.setattr(os, "geteuid", lambda: 54321)  # Even root lists only its own.
        assert (listing.launches(), listing.templates()) == ([], {})
    finally:
        monkeypatch.undo()
        launch.stop()
    assert own_launches()[0] == []

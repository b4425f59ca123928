"""`pjrt-bridge ps`, and our processes' titles."""

import json
import multiprocessing
import os
import re
import time

import psutil
import pytest

import pjrt_bridge as pb
from pjrt_bridge._launcher.wire import listing
from support.running import COMMAND, run, wait_until
from support.workers import announce, announced


def own_launches(*flags):
    found = json.loads(run(COMMAND, "ps", "--json", *flags).stdout)
    return [each for each in found["launches"] if each["pid"] == os.getpid()], found["templates"]


@pytest.mark.slow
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


def test_it_selects_one_launch_and_counts_children(tmp_path):
    def hold():
        held = b"x" * 200_000_000
        announce(tmp_path / "child")
        time.sleep(1000 + len(held) * 0)

    def work(rank):
        child = multiprocessing.get_context("fork").Process(target=hold, daemon=True)
        child.start()
        child.join()

    launches = [pb.start(fn, timeout=120) for fn in (work, lambda rank: time.sleep(1000))]
    try:
        children, (pid,) = announced(tmp_path / "child"), launches[0].pids()
        ((worker,),) = (each["workers"] for each in own_launches(f" {pid}", "--stacks")[0])
        assert (worker["children"], worker["memory_bytes"] > 200e6) == (children, True)
        assert re.search(r"In 1 child process:\n.* in hold\n$", worker["stack"])
        assert "neither the caller nor a worker" in run(COMMAND, "ps", 1, status=1).stderr
    finally:
        for launch in launches:
            launch.stop()

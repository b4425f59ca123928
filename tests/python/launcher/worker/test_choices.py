"""The launch's choices hold, and a rank has one number."""

import json
import os
import sys

import pytest

import pjrt_bridge as pb
from pjrt_bridge._launcher.api import spawn as launching
from pjrt_bridge._launcher.system import identity
from support.running import COMMAND, PROGRAMS, run
from support.workers import announce, await_file

SCRIPT = PROGRAMS / "launches/chooses_at_top.py"


def test_importing_the_script_again_changes_no_device_even_for_its_next_line(host):
    host.gpus(4)
    assert json.loads(run(sys.executable, SCRIPT).stdout) == [
        ["CPU", "", "rank 0", "later"],
        ["CUDA", "3", "rank 0", "later"],
    ]


@pytest.mark.parametrize(
    ("flags", "seen", "ignored"),
    [
        (["--accelerator", "cpu"], ["CPU", ""], 2),
        (["--devices", "cuda:1"], ["CUDA", "1"], 2),
        (["--accelerator", "cuda", "-n", 1], ["CUDA", "2,3"], 1),
        (["-n", 1], ["TPU", "2,3"], 0),
    ],
)
@pytest.mark.slow
def test_under_run_a_script_changes_only_what_the_command_left_open(host, flags, seen, ignored):
    host.gpus(4)
    done = run(COMMAND, "run", *flags, SCRIPT, "report")
    assert (json.loads(done.stdout)[:2], done.stderr.count("ignoring")) == (seen, ignored)


def test_replicas_that_share_a_process_have_their_own_tags_and_logs(spawn, tmp_path, capfd):
    def work(rank):
        print("I am", rank)
        announce(tmp_path / str(rank))
        await_file(*[tmp_path / str(other) for other in range(4)])
        assert rank != 3

    with pytest.raises(pb.WorkerError, match=r"^ABORTED: Rank 3"):
        spawn(work, devices=4, devices_per_process=2, tag_output=True, log_dir=tmp_path)
    lines = sorted(capfd.readouterr().out.splitlines())
    assert lines == [f"[rank {n}] I am {n}" for n in range(4)]
    logs = [(tmp_path / f"rank-{n}.log").read_text() for n in range(4)]
    assert [log.splitlines()[0] for log in logs] == [f"I am {n}" for n in range(4)]
    assert ["AssertionError" in log for log in logs] == [False, False, False, True]


def test_a_rank_that_a_framework_gives_is_used_from_the_first_line(tmp_path, capfd):
    def work(rank):
        print("early", 1 - rank)
        identity.adopt_rank(1 - rank)  # As torch_xla's does on TPU.
        announce(tmp_path / str(rank))
        await_file(tmp_path / "0", tmp_path / "1")
        return rank or os.abort()

    options = {"timeout": 120, "grace_period": 5, "env": None, "preload": None, "max_restarts": 0}
    assignment = launching.prepare(
        work, (), 2, "cpu", "auto", None, log_dir=tmp_path, tag_output=True, **options
    )
    assignment.numbered_late = True
    with pytest.raises(pb.WorkerError, match=r"^ABORTED: Rank 1 .*SIGABRT"):
        launching.run_to_end(assignment)
    assert sorted(capfd.readouterr().out.splitlines()) == ["[rank 0] early 0", "[rank 1] early 1"]
    assert (tmp_path / "rank-1.log").read_text().startswith("early 1\nFatal Python error")

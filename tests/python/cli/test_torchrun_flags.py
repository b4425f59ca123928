"""torchrun's command lines, with `pjrt-bridge run` in its place."""

import json
import re
import sys

import pytest

import pjrt_bridge as pb
from support.hosts import srun
from support.running import COMMAND, PROGRAMS, ROOT, answer_of, needs, run, together

OURS, TORCHRUN = [COMMAND, "run"], [sys.executable, "-m", "torch.distributed.run"]
SCRIPT = PROGRAMS / "like_torch/environment.py"
PLACE = ["--no-python", "sh", "-c", "echo $RANK/$WORLD_SIZE $MASTER_ADDR $ROLE_NAME"]


def environments(directory):
    return [json.loads(file.read_text()) for file in sorted(directory.glob("*.json"))]


def explained_differences():
    """The patterns in the manual's table, which gives the reason for each."""
    page = (ROOT / "docs/moving-over.md").read_text()
    rows = page.split("### Variables that differ")[1].split("\n## ")[0].splitlines()
    names = [
        name for row in rows if row[:1] == "|" for name in re.findall("`(.*?)`", row.split("|")[1])
    ]
    return re.compile("|".join(names).replace("*", ".*"))


@needs("torch")
@pytest.mark.slow
@pytest.mark.parametrize("hosts", [1, 2])
def test_workers_get_torchruns_variables(tmp_path, free_port, hosts):
    flags = ["--nproc_per_node=2", "--role", "trainer", "--rdzv-id=7", "--master_port", free_port]
    flags += ["--nnodes", hosts, "--master-addr", "127.0.0.1", *["--max-restarts=1"] * (hosts == 1)]
    seen = []
    for name, launcher in (("ours", OURS), ("torchrun", TORCHRUN)):
        (tmp_path / name).mkdir()
        target = [SCRIPT, tmp_path / name, "--lr", "-t", *["fail"] * (hosts == 1)]
        together([([*launcher, *flags, f"--node-rank={n}", *target], {}) for n in range(hosts)])
        seen.append(environments(tmp_path / name))
    assert len(seen[0]) == 2 * hosts
    for ours, theirs in zip(*seen, strict=True):
        differing = {name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)}
        assert {name for name in differing if not explained_differences().fullmatch(name)} == set()
        assert ours["TORCHELASTIC_RESTART_COUNT"] == str(2 - hosts)


@needs("torch")
@pytest.mark.slow
def test_two_hosts_train_one_model(free_port):
    flags = ["--nnodes=2", "--nproc-per-node=1", f"--rdzv-endpoint=127.0.0.1:{free_port}"]
    commands = [[*OURS, *flags, "--node_rank", n, ROOT / "examples/cluster.py"] for n in range(2)]
    assert "slope 3.00 on 2 replicas" in together([(command, {}) for command in commands])[0]


@needs("torch")
@pytest.mark.slow
def test_an_elastic_rendezvous_is_handed_over_with_one_task_a_host(tmp_path, free_port):
    flags = ["--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port}"]
    command = [*OURS, *flags, "--local-addr=127.0.0.1", SCRIPT, tmp_path, "$$ ${local_rank}"]
    together([(command, {"PET_NPROC_PER_NODE": "2", "PET_RDZV_ID": "job"})] * 2)
    names = ("RANK", "WORLD_SIZE", "GROUP_RANK", "TORCHELASTIC_RUN_ID", "argv")
    assert [[each[name] for name in names] for each in environments(tmp_path)] == [
        [str(rank), "4", str(rank // 2), "job", ["$$ ${local_rank}"]] for rank in range(4)
    ]


@needs("torch")
@pytest.mark.slow
def test_every_flag_of_torchruns_is_honoured_or_refused_however_it_is_spelled():
    assert answer_of("like_torch/flags.py") == []


def test_an_ambiguous_abbreviation_names_its_meanings():
    assert (
        "could be --master-addr or --master-port"
        in run(*OURS, "--master=1", *PLACE, status=2).stderr
    )


def test_the_tag_can_be_torchruns_template():
    flags = [
        "--nproc=2",
        "--tee=3",
        "--log-line-prefix-template",
        "${role_name} $rank: ",
        "--role=r",
    ]
    printed = run(*OURS, *flags, "--no-py", "echo", "hello").stdout
    assert sorted(printed.splitlines()) == ["r 0: hello", "r 1: hello"]


@pytest.mark.parametrize(
    ("flags", "env", "places"),
    [
        (["--standalone"], {"CPU_NUM_DEVICES": "2"}, ["0/1"]),
        (["--nproc", " 2 ", "--nnodes", "1:1", "--rdzv_backend=C10D"], {}, ["0/2", "1/2"]),
        (["--standalone", "--nproc-per-node=2"], srun(1, [1, 1]), ["0/2", "1/2"]),
        (["--nnodes=2", "--nproc-per-node=2"], srun(1, [1, 1]), ["2/4", "3/4"]),
        ([], {"PET_NNODES": "3", "PET_NODE_RANK": "2", "PET_NPROC_PER_NODE": "2"}, ["4/6", "5/6"]),
        (["-n", 1], {"PET_NPROC_PER_NODE": "auto"}, ["0/1"]),
        (["--nproc-per-node=3", "--local-ranks-filter", "0, 2,"], {}, ["0/3", "2/3"]),
    ],
)
@pytest.mark.slow
def test_flags_and_variables_place_the_workers(flags, env, places):
    lines = run(*OURS, *flags, *PLACE, env=env).stdout.splitlines()
    assert sorted(line.split()[0] for line in lines) == places


@pytest.mark.parametrize(("word", "count"), [("GPU", 3), ("auto", 3), ("cpu", None)])
def test_counts_by_name(host, word, count):
    host.gpus(3)
    printed = run(*OURS, "--nproc-per-node", word, *PLACE).stdout
    assert len(printed.splitlines()) == (count or pb.discover()["cpu"].device_count)


def test_redirected_streams_are_only_logged_and_teed_ones_are_shown_too(tmp_path):
    flags = ["--nproc-per-node=2", "-r", "3", "-t", "1:2", "--log_dir", tmp_path]
    done = run(*OURS, *flags, "--no_python", "sh", "-c", "echo out; echo err >&2")
    assert (done.stdout, done.stderr) == ("", "[rank 1] err\n")
    assert sorted((tmp_path / "rank-0.log").read_text().split()) == ["err", "out"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--virtual-local-rank"], ["--logs-specs", "mine"],
        ["--signals-to-handle", "SIGWINCH"], ["--nnodes", "0"], ["--nnodes", "3:2"], ["--tee", "4"],
        ["--node-rank", "2", "--nnodes", "2"], ["--standalone", "--nnodes", "2"],
        ["--nproc-per-node", "2", "-n", "3"], ["--max-restarts", "many"],
        ["--print-completion", "bash"],
    ],
)  # fmt: skip
@pytest.mark.slow
def test_what_cannot_be_honoured_is_named(flags):
    assert flags[0] in run(*OURS, *flags, *PLACE, status=2).stderr

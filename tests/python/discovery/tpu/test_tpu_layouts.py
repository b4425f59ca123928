"""The real libtpu judges our layouts: we refuse with advice, or it opens the nodes that we meant.

LAYOUT_SEEDS=200 tries that many seeds for each generation.
"""

import json
import math
import os
import re
import sys

import pytest

import pjrt_bridge as pb
from support.hosts import srun
from support.running import COMMAND, run
from support.tpu import job
from support.tpu.bus import Bus, on_bus, skip_unless_mountable
from support.tpu.cases import HOSTS, JOINS, LAUNCHES, Case, random_case

pytestmark = pytest.mark.skipif(not pb.discover()["tpu"].plugin, reason="libtpu is not installed")

SEEDS = range(int(os.environ.get("LAYOUT_SEEDS", "8")))
# libtpu's first ioctl on a chip's node, which it reaches only with its chips and mesh in order.
ACCEPTED = "Couldn't set container"
SHUFFLED = [4, 3, 5, 0, 1, 12, 7, 6]


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    skip_unless_mountable()


def commands(case, folder):
    """Each command that makes up this host's part of the job, with its own variables."""

    def program(entry, **request):
        return [sys.executable, job.__file__, folder, entry, json.dumps(request)]

    devices = "auto" if case.devices is None else case.devices
    if case.entry == "init":
        return [(program("init", devices=devices), {})]
    if case.entry == "spawn":
        return [(program("spawn", devices=devices, devices_per_process=case.per_process), {})]
    if case.entry == "run":
        listed = devices if case.devices is None else ",".join(map(str, devices)) + ","
        flags = ["--accelerator=tpu", f"--devices={listed}"]
        return [([COMMAND, "run", *flags, *program("init")[1:]], {})]
    task = program("init") if case.devices is None else program("spawn", devices=devices)
    return [(task, task_variables(case, local)) for local in range(len(case.indices))]


def task_variables(case, local):
    count = len(case.indices)
    hosts, host = (case.host_count, case.host_index) if case.joins_slice else (1, 0)
    if case.entry == "srun":
        return srun(host * count + local, [count] * hosts, nodes="node[001-064]")
    variables = {
        "TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500,
        "RANK": host * count + local, "WORLD_SIZE": hosts * count, "LOCAL_RANK": local,
        "LOCAL_WORLD_SIZE": count, "GROUP_RANK": host, "GROUP_WORLD_SIZE": hosts,
    }  # fmt: skip
    return {name: str(value) for name, value in variables.items()}


def attempt(case, folder):
    """Runs the job. Returns our refusal with its advice, if any, and the processes' reports."""
    case.bus.build(folder / "bus")
    prefix = on_bus(folder / "bus", case.held.node if case.held else "")
    # libtpu's lock file is in /tmp, which other tests share.
    env = {"ALLOW_MULTIPLE_LIBTPU_LOAD": "1"} | case.platform_variables() | case.variables
    refusal = None
    for command, own in commands(case, folder):
        done = run(*prefix, *command, env=env | own, status=None if case.entry == "run" else 0)
        if (folder / "refusal").exists():
            refusal = json.loads((folder / "refusal").read_text())
        elif done.returncode:
            assert not re.search(r"usage:|Traceback|\[libtpu\]", done.stderr), done.stderr
            refusal = done.stderr.strip().split("\n", 1)
    lines = (folder / "reports").read_text().splitlines() if (folder / "reports").exists() else []
    return refusal, sorted(map(json.loads, lines), key=lambda report: report["process"])


def axes(bounds):
    return [int(axis) for axis in re.findall(r"\d+", bounds)]


def check_process(case, share, report):
    assert ACCEPTED in report["verdict"], report["verdict"]
    flags = report["flags"]
    owns_one_core = len(axes(flags["chips_per_host_bounds"])) == 4
    assert owns_one_core == (len(share) < len(case.bus.chips[0]))
    # Of a whole chip libtpu gets as far as the first node.
    first = [each.node for each in share if owns_one_core or each.address.endswith(".0")]
    assert report["nodes"] == sorted(first)

    hosts = case.host_count if case.joins_slice else 1
    assert math.prod(axes(flags.get("host_bounds", "1"))) == hosts * len(case.shares)
    if case.entry != "init":
        assert report["world_size"] == hosts * len(case.chosen)
    if case.joins_slice:
        assert flags["wrap"] == case.variables["TPU_TOPOLOGY_WRAP"]
    else:
        assert "true" not in f"{flags['wrap']} {flags.get('twist')} {flags.get('ici_resilient')}"


def check_meeting(case, reports):
    """Every process has the same list of addresses, and listens at its own place in that list."""
    (addresses,) = {report["flags"]["slice_builder_worker_addresses"] for report in reports}
    addresses = addresses.split(",")
    assert len(set(addresses)) == len(addresses)
    own_host = f"127.0.0.{case.host_index + 1}" if case.joins_slice else "localhost"
    for report in reports:
        port = report["flags"]["slice_builder_worker_port"]
        assert addresses[report["process"]] == f"{own_host}:{port}"


def judge(case, folder):
    refusal, reports = attempt(case, folder)
    if not case.is_possible():
        assert refusal and not reports, case
        message, advice = refusal
        assert advice, message
        return
    assert refusal is None, case
    for share, report in zip(case.shares, reports, strict=True):
        check_process(case, share, report)
    if len(reports) > 1:
        check_meeting(case, reports)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("generation", HOSTS)
def test_random_layouts(generation, seed, tmp_path):
    judge(random_case(generation, seed), tmp_path)


def test_the_seeds_reach_every_generation_and_entry_and_some_refusals():
    cases = [random_case(generation, seed) for generation in HOSTS for seed in SEEDS]
    possible = [case for case in cases if case.is_possible()]
    assert len(cases) / 2 < len(possible) < len(cases)
    assert {case.bus.generation for case in possible} == {*HOSTS}
    assert {case.entry for case in possible} == {"init", *LAUNCHES, *JOINS}


def plain(generation, groups, visible, missing=(), held=None, **fields):
    """A case in which functions are named by their groups."""
    bus = Bus.of(generation, groups)
    by_group = {function.group: function for function in bus.functions}
    for group in missing:
        by_group[group].state = "missing"
    return Case(bus, [by_group[group] for group in visible], held=by_group.get(held), **fields)


def masked(mask, **more):
    return {"TPU_VISIBLE_CHIPS": mask, **more}


TORUS = {"TPU_HOST_BOUNDS": "2,2,8", "TPU_TOPOLOGY_WRAP": "true,true,true", "ALT": "true"}
ONE_CORE = {"TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1,1", "TPU_PROCESS_BOUNDS": "1,1,1,1"}
KNOWN_TRAPS = {
    "a container's half of a host": plain("v6e", range(8), range(4, 8), missing=range(4)),
    "7x with two chips to a process": plain("7x", SHUFFLED, SHUFFLED, per_process=4),
    "7x with one chip in a lone process": plain(
        "7x", SHUFFLED, SHUFFLED, entry="init", devices=[4, 5]
    ),
    "7x with a mask of its eight cores": plain(
        "7x", SHUFFLED, SHUFFLED, entry="init", variables=masked("0,1,2,3,4,5,6,7")
    ),
    "7x with a mask that counts cores": plain(
        "7x", SHUFFLED, [12], entry="init", variables=masked("5", **ONE_CORE)
    ),
    "7x with a core's bounds left over": plain(
        "7x", SHUFFLED, SHUFFLED, entry="init", variables=ONE_CORE
    ),
    "a holder of our chip": plain("v6e", [0, 1, 2, 10], [0, 1, 10, 2], held=10, devices=[2]),
    "a holder of the next chip": plain("v6e", [0, 1, 2, 10], [0, 1, 10, 2], held=2, devices=[2]),
    "inherited paths": plain(
        "v5e", range(4), [3, 2], variables={"TPU_VISIBLE_DEVICE_PATHS": "/dev/vfio/3,/dev/vfio/2"}
    ),
    "a subset of a torus": plain(
        "v5p", range(4), range(4), devices=[0, 1], host_count=32, variables=TORUS
    ),
    "a whole host of a torus": plain(
        "v5p", range(4), range(4), per_process=2, host_count=32, host_index=5, variables=TORUS
    ),
}


@pytest.mark.parametrize("name", KNOWN_TRAPS)
def test_known_traps(name, tmp_path):
    judge(KNOWN_TRAPS[name], tmp_path)


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("hal_included_devs=3", "/dev/vfio/3"),
        ("hal_included_devs=0,1", "does not match the topology"),
        ("host_bounds=2,2,1", "Expected 4 worker addresses"),
        ("wrap=true,true,true", "true,true,true"),
    ],
)
def test_the_judge_fails_a_wrong_layout(flag, complaint, tmp_path):
    """libtpu's own flags outrank our variables, so they can spoil a good layout."""
    spoiled = {"LIBTPU_INIT_ARGS": f"--deepsea_{flag}"}
    case = plain("v5p", range(4), range(4), entry="init", devices=[1], variables=spoiled)
    with pytest.raises(AssertionError, match=complaint):
        judge(case, tmp_path)

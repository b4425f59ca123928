"""`pjrt-bridge devices`, `run` and `doctor`."""

import json
import os
import signal
import sys

import pytest

from support.hosts import srun
from support.running import COMMAND, DEADLINE, ROOT, background, is_running, run, wait_until, write
from support.workers import announced

REPORT = """
    import sys, pjrt_bridge as pb, neighbour
    print(__name__, pb.global_ordinal(), pb.world_size(), *sys.argv[1:])
    sys.exit(0)
"""


def test_devices(host):
    host.gpus(2)
    table = run(COMMAND, "devices").stdout
    assert all(words in table for words in ("2 x NVIDIA H100", "tpu: This host has no TPU."))
    found = json.loads(run(COMMAND, "devices", "--json").stdout)
    assert [*found] == ["cpu", "cuda", "rocm", "tpu", "xpu"]
    assert [*found["cuda"]] == ["device_count", "chips", "plugin", "problem", "hint", "holders"]
    assert found["cuda"]["chips"][1] == {"kind": "NVIDIA H100", "address": "0000:01:00.0"}


@pytest.mark.parametrize("preload", [[], ["--preload", "None"]])
@pytest.mark.parametrize("target", [["job.py"], ["-m", "job"], ["--", "job.py"]])
@pytest.mark.slow
def test_run_passes_everything_after_the_target_on(tmp_path, target, preload):
    write(tmp_path / "job.py", REPORT)
    write(tmp_path / "neighbour.py", "")
    done = run(
        COMMAND,
        "run",
        "-n",
        2,
        "--tag-output",
        *preload,
        *target,
        "-n",
        "$x;",
        "--",
        "--help",
        cwd=tmp_path,
    )
    assert sorted(done.stdout.splitlines()) == [
        f"[rank {n}] __main__ {n} 2 -n $x; -- --help" for n in range(2)
    ]


@pytest.mark.parametrize("target", [["pack/job.py"], ["-m", "pack.job"]])
@pytest.mark.slow
def test_run_preloads_the_scripts_libraries(tmp_path, target):
    write(tmp_path / "pack/job.py", "import torch")
    assert "torch._dynamo was preloaded" in run(COMMAND, "run", "-v", *target, cwd=tmp_path).stderr


@pytest.mark.parametrize("target", [["job.py"], ["-m", "job"]])
def test_run_gives_a_script_what_python_would(tmp_path, target):
    code = """
        import atexit, os, pickle, sys
        class State: pass
        path = __file__
        atexit.register(lambda: print(len(pickle.dumps(State())), path, sys.argv, sys.path[0]))
    """
    write(tmp_path / "job.py", code)
    expected = run(sys.executable, *target, cwd=tmp_path).stdout
    assert run(COMMAND, "run", *target, cwd=tmp_path).stdout == expected != ""


@pytest.mark.slow
def test_programs_in_turn_each_form_a_group():
    twice = ["sh", "-c", '"$0" "$1" && "$0" "$1"', sys.executable, ROOT / "examples/cluster.py"]
    assert run(COMMAND, "run", "-n", 2, "--exec", *twice).stdout.count("on 2 replicas") == 2


def test_spawn_joins_under_run(tmp_path):
    script = write(
        tmp_path / "job.py",
        "import os, pjrt_bridge as pb\nprint(pb.spawn(lambda n, pid: (n, pid == os.getpid()), [os.getpid()]))",
    )
    lines = run(COMMAND, "run", "--devices", "2", script).stdout.splitlines()
    assert sorted(lines) == ["[(0, True)]", "[(1, True)]"]


def test_run_joins_another_launcher():
    done = run(
        COMMAND,
        "run",
        "--exec",
        "printenv",
        "RANK",
        "WORLD_SIZE",
        "MASTER_ADDR",
        env=srun(3, [2, 2]),
    )
    assert done.stdout.split() == ["3", "4", "node001"]


def test_the_first_worker_gets_standard_input():
    done = run(COMMAND, "run", "-n", 2, "--tag-output", "--exec", "cat", input="typed\n")
    assert done.stdout == "[rank 0] typed\n"


@pytest.mark.parametrize(
    ("code", "options", "status", "words"),
    [
        ("sys.exit(3)", [], 3, "Rank 1"),
        ("sys.exit('goodbye')", [], 1, "goodbye"),
        ("1 / 0", [], 1, "ZeroDivisionError"),
        ("os.abort()", [], 128 + signal.SIGABRT, "SIGABRT"),
        ("pass", ["--timeout", " 3 "], 124, "job.py"),
        ("pass", ["--timeout", "soon"], 2, "timeout"),
        ("pass", ["--devices", "0"], 2, "[0]"),
        ("pass", ["--accelerator", "npu"], 2, "cpu, cuda, tpu"),
    ],
)
@pytest.mark.slow
def test_run_exits_as_the_first_failing_worker_did(tmp_path, code, options, status, words):
    script = write(
        tmp_path / "job.py",
        f"import os, sys, time\nif os.environ['RANK'] == '1': {code}\ntime.sleep(1000)",
    )
    errors = run(COMMAND, "run", "-n", 2, *options, script, status=status).stderr
    assert words in errors
    assert "_launcher" not in errors


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ([], "nothing to run"),
        (["gone.py"], "no script"),
        (["--exec", "gone"], "no program"),
        (["-m", "gone"], "No module named gone"),
    ],
)
def test_run_names_a_missing_target(target, words):
    done = run(COMMAND, "run", *target, status=None)
    assert (done.returncode > 0, words in done.stderr) == (True, True)


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)]
)
def test_a_signalled_run_leaves_nothing(tmp_path, number, status):
    program = 'sleep 1000 & echo $$ $! > "$RANK.draft"; mv "$RANK.draft" "$RANK"; wait'
    with background(COMMAND, "run", "-n", 2, "--exec", "sh", "-c", program, cwd=tmp_path) as caller:
        pids = announced(tmp_path / "0", tmp_path / "1")
        caller.send_signal(number)
        assert (caller.communicate(timeout=DEADLINE), caller.returncode) == (("", ""), status)
    wait_until(lambda: not any(map(is_running, pids)))


def doctor(*options, status, env=None):
    report = json.loads(run(COMMAND, "doctor", "--json", *options, status=status, env=env).stdout)
    assert report["ok"] == (status == 0)
    assert all(
        found["hint"] for found in report["accelerators"].values() if found["status"] == "failed"
    )
    return report["accelerators"]


@pytest.mark.slow
def test_doctor_proves_the_cpu_and_fails_absent_hardware_only_by_name(host):
    found = doctor(status=0)
    assert {name: each["status"] for name, each in found.items()} == {
        "cpu": "ok",
        "cuda": "absent",
        "rocm": "absent",
        "tpu": "absent",
        "xpu": "absent",
    }
    assert found["cpu"]["facts"]["package"].startswith("xla-cpu-pjrt ")
    assert doctor("--accelerator", " GPU", status=1)["cuda"]["status"] == "failed"
    assert "cpu, cuda, tpu" in run(COMMAND, "doctor", "--accelerator", "npu", status=2).stderr


@pytest.mark.parametrize(
    ("fault", "words"),
    [("crash", "crashed with SIGSEGV"), ("hang", "hung for 3 s"), ("client", "the fake is full")],
)
@pytest.mark.slow
def test_a_plugins_fault_is_a_finding_without_secrets(host, fault, words):
    host.tpus("v4", 1)
    env = {"FAKE_PLUGIN_FAULT": fault, "HF_TOKEN": "hf_abcdefgh", "PRIVATE": "diary"}
    text = run(COMMAND, "doctor", "--accelerator", "tpu", "--timeout", 3, status=1, env=env).stdout
    assert all(each in text for each in (words, "1 x TPU v4", "what to do"))
    assert ("hf_abcdefgh" in text, "diary" in text, "<HF_TOKEN>" in text) == (
        False,
        False,
        fault == "crash",
    )


@pytest.mark.slow
def test_doctor_catches_a_wrong_answer(build_fake, cpu_package):
    env = {
        "PJRT_BRIDGE_CPU_PLUGIN": build_fake("disguised_cpu"),
        "DISGUISED_PLUGIN": str(cpu_package / "xla_cpu_pjrt.so"),
        "DISGUISE": "wrong",
    }
    assert "wrongly" in doctor("--accelerator", "cpu", status=1, env=env)["cpu"]["problem"]


def test_doctor_shows_masks_and_holders(host):
    host.gpus(2).tpus("v4", 1).holder(77, "/dev/accel0", "python", "-m", "train", "--key", "s3cret")
    found = doctor(status=1, env={"CUDA_VISIBLE_DEVICES": ""})
    assert found["cuda"]["facts"]["variables"] == "CUDA_VISIBLE_DEVICES=''"
    assert found["tpu"]["facts"]["held by"] == "process 77 (python -m train): /dev/accel0"
    assert "kill 77" in found["tpu"]["hint"]


def test_doctor_finds_a_libtpu_that_torch_xla_does_not_accept(host, tmp_path, fake_plugin):
    host.tpus("v4", 1)
    site = tmp_path / "site"
    write(site / "libtpu-0.0.9.dist-info/METADATA", "Name: libtpu\nVersion: 0.0.9")
    write(site / "libtpu-0.0.9.dist-info/RECORD", "fake_plugin.so,,")
    write(
        site / "torch_xla-2.9.0.dist-info/METADATA",
        'Name: torch_xla\nVersion: 2.9.0\nRequires-Dist: libtpu==0.0.21; extra == "tpu"',
    )
    os.symlink(fake_plugin, site / "fake_plugin.so")
    found = doctor("--accelerator", "tpu", status=1, env={"PYTHONPATH": str(site)})["tpu"]
    assert "built for libtpu 0.0.21, not 0.0.9" in found["problem"]
    assert "pip install libtpu==0.0.21" in found["hint"]


@pytest.mark.slow
def test_the_doctor_fails_where_no_worker_would_start(tmp_path):
    hook = "import sys\nif 'serving' in str(sys.orig_argv): sys.exit('no workers here')"
    (tmp_path / "sitecustomize.py").write_text(hook)
    command = [COMMAND, "doctor", "--accelerator", "cpu", "--json"]
    report = json.loads(run(*command, env={"PYTHONPATH": str(tmp_path)}, status=1).stdout)
    assert (report["accelerators"]["cpu"]["status"], report["launcher"]["status"]) == (
        "ok",
        "failed",
    )
    assert "no workers here" in report["launcher"]["problem"]
    as_one_task = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}
    assert json.loads(run(*command, env=as_one_task).stdout)["launcher"]["status"] == "ok"

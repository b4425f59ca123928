"""A worker is what it is under torchrun or `mp.spawn`."""

import json
import py_compile
import shutil
import sys
import zipapp

import pexpect
import pytest

from support.running import COMMAND, DEADLINE, PROGRAMS, background, needs, run, write
from support.workers import await_file

pytestmark = pytest.mark.slow

IDENTITY = PROGRAMS / "like_torch/identity.py"
OUR_MP = "pjrt_bridge.integrations.torch_multiprocessing"


@pytest.fixture
def ours(preload):
    return [COMMAND, "run", *["--preload=none"] * (preload is False)]


def seen(*command, **options):
    return [json.loads(line) for line in sorted(run(*command, **options).stdout.splitlines())]


@pytest.mark.parametrize("target", ["app/__main__.py", "app", "app.pyz", "app.pyc", "-m app"])
def test_a_script_is_what_it_is_under_python(ours, tmp_path, target):
    (tmp_path / "app").mkdir()
    py_compile.compile(shutil.copy(IDENTITY, tmp_path / "app/__main__.py"), tmp_path / "app.pyc")
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.pyz")
    words = [*target.split(), "--lr", "3"]
    expected = seen(sys.executable, "-u", *words, cwd=tmp_path)
    assert seen(*ours, "-n", 2, *words, cwd=tmp_path) == expected * 2


@needs("torch")
def test_and_so_what_it_is_under_torchrun():
    flags = ["--standalone", "--nproc-per-node=2", IDENTITY]
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    assert seen("nohup", COMMAND, "run", *flags) == seen("nohup", *torchrun, *flags)


@needs("torch")
def test_a_function_is_what_it_is_under_mp_spawn():
    command = ["nohup", sys.executable, IDENTITY, "spawn"]
    expected = seen(*command, "torch.multiprocessing")
    assert seen(*command, OUR_MP) == seen(*command, "pjrt_bridge") == expected


def test_scripts_do_not_share_multiprocessings_key(ours, tmp_path):
    script = write(
        tmp_path / "job.py", "import multiprocessing as m\nprint(m.current_process().authkey.hex())"
    )
    assert len({*run(*ours, "-n", 2, script).stdout.split()}) == 2


def test_a_program_ignores_no_signal_of_ours():
    show = ["grep", "^Sig[IB]", "/proc/self/status"]
    assert run(COMMAND, "run", "--exec", *show).stdout == run(*show).stdout


def test_what_was_printed_survives_a_crash(ours, tmp_path):
    code = """
        import ctypes, os, sys
        ctypes.CDLL(None).puts(b"native"), sys.stdout.buffer.write(b"bytes\\n"), print("text")
        os.kill(os.getpid(), 9)
    """
    assert (
        run(*ours, write(tmp_path / "job.py", code), status=137).stdout == "native\nbytes\ntext\n"
    )


def test_piped_input_is_the_first_ranks(ours, tmp_path):
    script = write(
        tmp_path / "job.py", "import os, sys\nprint(os.environ['RANK'], os.popen('cat').read())"
    )
    assert sorted(run(*ours, "-n", 2, script, input="typed").stdout.splitlines()) == [
        "0 typed",
        "1 ",
    ]


def test_python_exec_names_the_workers_interpreter(tmp_path):
    done = run(COMMAND, "run", write(tmp_path / "job.py", ""), "x", env={"PYTHON_EXEC": "echo"})
    assert done.stdout == f"-u {tmp_path / 'job.py'} x\n"


@needs("torch")
@pytest.mark.parametrize("launch", ["run", "spawn"])
def test_torchs_breakpoint_works_on_any_rank(tmp_path, launch):
    code = """
        import os, pjrt_bridge as pb, torch.distributed as dist
        def work(rank):
            dist.init_process_group("gloo")
            dist.breakpoint(rank=1)
            print("went on")
        if __name__ == "__main__":
            work(0) if "RANK" in os.environ else pb.spawn(work, nprocs=2)
    """
    launcher = [COMMAND, "run", "-n", "2"] if launch == "run" else [sys.executable]
    command = [*launcher, str(write(tmp_path / "job.py", code))]
    with pexpect.spawn(command[0], command[1:], timeout=120, encoding="utf-8") as terminal:
        terminal.expect_exact("(Pdb)")
        terminal.send("p 6000 + __import__('torch').distributed.get_rank()\nc\n")
        terminal.expect("(?s)6001.*went on.*went on")
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 0


def test_a_signal_cuts_no_write_short(script, tmp_path):
    command = script("""
        def work(rank):
            signal.signal(signal.SIGALRM, lambda *_: announce(HERE / "signalled"))
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            print("x" * 1_000_000)
        if __name__ == "__main__":
            spawn(work)
    """)
    with background(*command) as caller:
        await_file(tmp_path / "signalled")
        assert len(caller.communicate(timeout=DEADLINE)[0]) == 1_000_001

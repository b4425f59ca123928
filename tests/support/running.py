"""Running real processes, with a deadline on every wait."""

import ast
import contextlib
import importlib.util
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests" / "programs"
COMMAND = str(Path(sys.executable).with_name("pjrt-bridge"))
DEADLINE = 180
# Makes a process rank 1 of another launcher's job, whose rank 0 never comes.
IN_A_JOIN = {
    "RANK": "1",
    "WORLD_SIZE": "2",
    "LOCAL_RANK": "1",
    "LOCAL_WORLD_SIZE": "2",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "1",
}
# For a test of a timeout, which tries the next if a busy machine had not got far enough by then.
GROWING_LIMITS = (2, 8, 32)


def run(*command, status=0, env=None, timeout=DEADLINE, **options):
    """Checks the exit status, unless `status` is None."""
    done = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        capture_output=True,
        timeout=timeout,
        **{"text": True, "errors": "replace", **options},
    )
    assert status in (None, done.returncode), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def python(code, *args, prefix=(), **options):
    source = "import os, sys, pjrt_bridge as pb\n" + textwrap.dedent(code)
    return run(*prefix, sys.executable, "-c", source, *args, **options)


def answer(code, *args, **options):
    """The Python literal on the last line that `code` prints."""
    return ast.literal_eval(python(code, *args, **options).stdout.splitlines()[-1])


def answer_of(program, *args, prefix=(), **options):
    """The same for a file in tests/programs."""
    printed = run(*prefix, sys.executable, PROGRAMS / program, *args, **options).stdout
    return ast.literal_eval(printed.splitlines()[-1])


def write(path, code):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(code))
    return path


@contextlib.contextmanager
def background(*command, env=None, **options):
    process = subprocess.Popen(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
    )
    try:
        yield process
    finally:
        # Its descendants too, or after a failed test they would hold its pipes open.
        if process.poll() is None:
            for member in psutil.Process(process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.kill()
        process.communicate(timeout=DEADLINE)


def together(commands_and_envs):
    """Runs the commands at once, as a scheduler would, and returns what each printed."""
    with contextlib.ExitStack() as stack:
        started = [
            stack.enter_context(background(*words, env=env)) for words, env in commands_and_envs
        ]
        outputs = [process.communicate(timeout=DEADLINE) for process in started]
    assert [process.returncode for process in started] == [0] * len(started), outputs
    return [stdout for stdout, _ in outputs]


def wait_until(condition, seconds=60):
    give_up_at = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < give_up_at, "the wait's deadline passed"
        time.sleep(0.01)
    return outcome


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def require_namespaces(kinds):
    """The `unshare` command for these kinds, such as "nm". Skips the test where it is forbidden."""
    unshare = ["unshare", f"-{kinds}" if os.geteuid() == 0 else f"-r{kinds}"]
    if run(*unshare, "true", status=None).returncode != 0:
        pytest.skip("cannot make a namespace")
    return unshare


def without_network():
    """A command prefix that leaves only loopback. libtpu is loaded under nothing else."""
    with_loopback = Path(__file__).with_name("with_loopback.py")
    return [*require_namespaces("n"), sys.executable, str(with_loopback)]


def needs(module):
    """Skips a test where a library is absent, without importing it into the tests' own process."""
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")

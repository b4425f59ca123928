"""`--keep-warm`: a template that outlives its command, for this user's later ones."""

import contextlib
import json
import os
import re
import resource
import signal
import sys
from pathlib import Path

import pexpect
import psutil
import pytest

import pjrt_bridge as pb
from support.libraries import template_pid
from support.running import (
    COMMAND,
    PROGRAMS,
    background,
    is_running,
    require_namespaces,
    run,
    wait_until,
    write,
)
from support.workers import announced

pytestmark = pytest.mark.slow

WHO = "import peft\nprint(template_pid())\n"


@pytest.fixture
def warm(site, outcome):
    """Runs a script with --keep-warm, and gives what it printed.

    Templates are found by their limits among other things, so a limit keeps tests apart.
    """
    site.install("peft")
    before = resource.getrlimit(resource.RLIMIT_RTTIME)
    resource.setrlimit(resource.RLIMIT_RTTIME, (hash(site.directory) % 10**9 + 10**9, before[1]))

    def launch(code=WHO, seconds=120, flags=(), **options):
        printed, errors = outcome(code, ["--keep-warm", seconds, *flags], **options)
        assert errors == ""
        return printed

    yield launch
    mark = resource.getrlimit(resource.RLIMIT_RTTIME)
    resource.setrlimit(resource.RLIMIT_RTTIME, before)
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if resource.prlimit(process.pid, resource.RLIMIT_RTTIME) == mark:
                process.kill()  # This test started it.


def address_of(pid):
    paths = {each.laddr for each in psutil.Process(pid).net_connections("unix")}
    (address,) = {path[1:] for path in paths if "pjrt-bridge" in path}
    return address


def test_an_edited_script_reuses_it_with_its_own_surroundings(warm, site, tmp_path):
    (first,) = warm(env={"OLD": "1"})
    code = "print(b'OLD=' in b''.join(open(f'/proc/{p}/environ', 'rb').read() for p in ('self', os.getppid(), template_pid())))\n"
    code += "print([os.getenv('OLD'), os.getenv('NEW'), os.getcwd(), input()])"
    printed = warm(WHO + code, env={"NEW": "2"}, cwd=tmp_path, input="typed\n")
    assert printed == [first, False, [None, "2", str(tmp_path), "typed"]]
    assert site.import_count("peft") == 1


def test_the_variable_serves_spawn_and_without_it_nothing_is_shared(warm, outcome):
    (first,) = warm()
    code = "import peft, pjrt_bridge as pb\nif __name__ == '__main__': print(pb.spawn(template_pid)[0])"
    assert outcome(code, None, env={"PJRT_BRIDGE_KEEP_WARM": " 60\n"})[0] == [first]
    (private,), _ = outcome(WHO)
    assert (private != first, is_running(private), is_running(first)) == (True, False, True)


def test_it_ends_with_zero_when_idle_and_on_sigterm(warm):
    (first,) = warm()
    assert warm(seconds=0) == [first]
    wait_until(lambda: not is_running(first))
    (second,) = warm(seconds=0.3)
    wait_until(lambda: not is_running(second))
    (third,) = warm()
    os.kill(third, signal.SIGTERM)
    wait_until(lambda: not is_running(third))


@pytest.mark.parametrize("value", ["soon", "-1", "nan"])
def test_a_bad_time_is_an_error(job, value):
    assert "--keep-warm" in run(COMMAND, "run", f"--keep-warm={value}", job(""), status=2).stderr
    with pytest.raises(pb.InvalidArgumentError, match="PJRT_BRIDGE_KEEP_WARM"):
        pb.spawn(template_pid, env={"PJRT_BRIDGE_KEEP_WARM": value})


def test_it_holds_nothing_of_its_callers_and_shows_in_ps(warm, tmp_path):
    template = psutil.Process(*warm(cwd=tmp_path))
    wait_until(lambda: template.cwd() == "/")
    held = [os.readlink(link) for link in Path(f"/proc/{template.pid}/fd").iterdir()]
    pipes = [name for name in held if name.startswith("pipe:")]
    assert len(pipes) == 2 and len({*pipes}) == 1  # Both ends of one of its own.
    assert [name.partition(":")[0] for name in sorted({*held} - {*pipes})] == [
        "/dev/null",
        "/memfd",
        "socket",
    ]
    assert template.terminal() is None
    listed = json.loads(run(COMMAND, "ps", "--json").stdout)["templates"]
    assert [each["details"] for each in listed if each["pid"] == template.pid] == ["kept-warm peft"]


def test_jobs_that_cannot_share_one_each_keep_their_own(warm, site):
    site.install("peft", "os.environ.get('MODE')")
    pids = [warm(env={"MODE": mode})[0] for mode in "ababcde"]
    assert pids[:2] == pids[2:4]
    assert len({*pids}) == 5
    wait_until(lambda: [*map(is_running, pids[2:])] == [False, True, True, True, True])


def test_the_line_that_costs_the_warm_start_is_named_once(warm, outcome):
    code = "import random\nrandom.seed(0)\nimport peft"
    first, second = (outcome(code, ["--keep-warm", 120])[1] for _ in range(2))
    assert ("imports peft for itself, since line 4 of " in first, second) == (True, "")
    assert outcome(code)[1] == ""


def test_verbose_says_what_is_preloaded_and_what_is_not(warm, site, outcome):
    site.install("other")
    first, second = (outcome("import other, peft", ["-v", "--keep-warm", 120])[1] for _ in range(2))
    assert re.search(
        r"(?s)peft was preloaded, which took [\d.]+ s.*imports other \([\d.]+ s\)", first
    )
    assert "peft is still preloaded" in second


def test_a_verdict_on_a_library_holds_only_with_the_variables_that_it_read(warm, site, outcome):
    site.install("other", "import time\nif os.getenv('PATCH'): time.sleep = abs")
    code = "import other, peft\nprint(look('peft')[0])"
    assert warm(code) == [True]
    assert outcome(code, ["--keep-warm", 120], env={"PATCH": "1"})[0] == [False]


@pytest.mark.parametrize("setting", ["I/O priority", "memory policy", "seccomp"])
def test_a_command_gets_its_own_settings_of_the_kernels(warm, job, setting):
    def template(*values):
        confine = [sys.executable, PROGRAMS / "template/confine.py", setting, *values]
        done = run(*confine, COMMAND, "run", "--keep-warm", 120, job(WHO), status=None)
        return done.stdout.split() if done.returncode != 77 else pytest.skip(done.stderr)

    (first, again), (other, _) = template(1), template(2)
    assert first == again != other  # A shell's commands share one, as a container's do.


def test_an_edit_that_changes_what_libraries_would_do_is_honoured(warm, site, outcome):
    site.install("peft", "MODE = os.environ.get('MODE')")
    site.install("setter", "os.environ['MODE'] = 'by setter'")
    show = "import peft\nprint([peft.MODE])"
    assert warm(show) == [[None]]
    assert warm("os.environ['MODE'] = 'by script'\n" + show) == [["by script"]]
    assert outcome("import setter\n" + show, ["--keep-warm", 120])[0] == [["by setter"]]
    assert warm(show) == [[None]]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_one_that_is_dead_or_stuck_means_a_cold_start(warm, number):
    (first,) = warm()
    os.kill(first, number)
    (second,) = warm()
    assert (second != first, is_running(first), warm()) == (True, False, [second])


def test_one_whose_library_was_upgraded_ends(warm, site):
    (first,) = warm()
    site.install("peft", "VERSION = 2")
    assert warm("import peft\nprint(look('peft', 'VERSION'))") == [(True, 2)]
    wait_until(lambda: not is_running(first))


@pytest.mark.parametrize("reply", [b"cno_such_module\nReady\n.", b"nonsense", b""])
def test_one_of_another_version_means_a_cold_start(warm, tmp_path, reply):
    address = address_of(*warm())
    warm(seconds=0)
    code = f"""
        import socket
        server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        server.bind("\\0{address}"), server.listen(), print(flush=True)
        connection = server.accept()[0]
        connection.recv(1 << 16), connection.send({reply!r}), print("asked", flush=True)
    """
    with background(sys.executable, write(tmp_path / "other.py", code)) as other:
        other.stdout.readline()
        assert len(warm()) == 1
        assert other.stdout.readline() == "asked\n"


@pytest.mark.parametrize("wall", ["u", "m", "i", "C"])
def test_a_caller_in_another_namespace_is_not_served(warm, job, wall):
    unshare, (first,) = require_namespaces(wall), warm()
    assert int(run(*unshare, COMMAND, "run", "--keep-warm", 0, job(WHO)).stdout) != first
    visit = [sys.executable, PROGRAMS / "template/visitor.py", address_of(first)]
    assert run(*unshare, *visit, env={"STRANGER": "1"}).stdout == "False\n"
    assert is_running(first)


@pytest.fixture
def in_another_group():
    """The start of a command that runs in a new control group, below this process's own."""
    mounts = [each.mountpoint for each in psutil.disk_partitions(True) if each.fstype == "cgroup2"]
    own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    try:
        (group := Path(mounts[0], own, f"pjrt-bridge-test-{os.getpid()}")).mkdir()
    except (IndexError, OSError):
        pytest.skip("this user cannot make a control group")
    yield ["sh", "-c", 'echo 0 > "$0" && exec "$@"', group / "cgroup.procs"]
    wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text())
    group.rmdir()


def test_a_caller_in_another_control_group_is_not_served(warm, job, in_another_group):
    (first,) = warm()
    code = WHO + "print(open('/proc/self/cgroup').read())"
    printed = run(*in_another_group, COMMAND, "run", "--keep-warm", 0, job(code)).stdout
    assert int(printed.split()[0]) != first
    assert f"pjrt-bridge-test-{os.getpid()}" in printed
    visit = [sys.executable, PROGRAMS / "template/visitor.py", address_of(first)]
    assert run(*in_another_group, *visit, env={"STRANGER": "1"}).stdout == "False\n"
    assert is_running(first)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_not_served(warm):
    visit = [sys.executable, PROGRAMS / "template/visitor.py", address_of(*warm())]
    assert run(*visit).stdout == "True\n"
    assert run(*visit, 65534, env={"STRANGER": "1"}).stdout == "False\n"


def test_its_workers_end_with_a_killed_caller_and_it_serves_on(warm, job, tmp_path):
    (first,) = warm()
    code = f"""
        import peft, pathlib, subprocess, time
        from support.workers import announce
        child = subprocess.Popen(["setsid", "sleep", "1000"])
        announce(pathlib.Path({str(tmp_path / "pids")!r}), template_pid(), os.getpid(), child.pid)
        time.sleep(1000)
    """
    with background(COMMAND, "run", "--keep-warm", 120, job(code)) as caller:
        template, *family = announced(tmp_path / "pids")
        assert warm() == [template] == [first]  # It serves two commands at once.
        caller.kill()
        wait_until(lambda: not any(map(is_running, family)))
    assert warm() == [first]


def test_the_terminal_breakpoints_and_ctrl_c_are_the_later_commands(warm, job):
    (first,) = warm()
    script = job(
        WHO + "print('tty', sys.stdout.isatty())\nbreakpoint()\nprint('on')\nwhile True: input()"
    )
    command = ["run", "--keep-warm", "120", str(script)]
    with pexpect.spawn(COMMAND, command, timeout=120, encoding="utf-8") as terminal:
        terminal.expect(f"{first}\\s+tty True.*Pdb rank 0")
        terminal.sendline("c")
        terminal.expect("on\r\n")
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 130
    assert warm() == [first]


def test_a_time_zone_that_one_script_set_does_not_reach_the_next(warm, site):
    site.install("peft", "import time; time.tzset()")
    show = "import peft, time\nprint(time.localtime(0).tm_hour)"
    assert warm(f"os.environ['TZ'] = 'JST-9'\n{show}", env={"TZ": "UTC"}) == [9]
    assert warm(show, env={"TZ": "UTC"}) == [0]


def test_a_verdict_ends_with_its_cause(warm, site, outcome, tmp_path):
    site.install(
        "peft",
        "import sys; assert not os.getenv('BROKEN') or hasattr(sys.modules['__main__'], '__file__'); os.getenv('MODE')",
    )
    site.install("other", "os.environ.update(MODE='x') if os.path.exists('.env') else None")

    def is_preloaded(**options):
        code = "import other, peft\nprint(look('peft')[0])"
        return outcome(code, ["--keep-warm", 120], cwd=tmp_path, **options)[0][0]

    assert (is_preloaded(env={"BROKEN": "1"}), is_preloaded()) == (False, True)
    (tmp_path / ".env").touch()
    assert not is_preloaded()

"""A template serves until something that its imports depended on has changed."""

import os
import sys

import psutil
import pytest

import pjrt_bridge as pb
from support.libraries import look, named, template_pid
from support.running import answer, background, is_running, wait_until, write
from support.workers import announced


def template(**options):
    return pb.spawn(template_pid, timeout=120, **options)[0]


def test_what_no_preload_read_reaches_workers_of_the_same_template(site, tmp_path, monkeypatch):
    site.install("lib", "os.environ.get('READ'); os.environ.setdefault('WRITTEN', 'by lib')")

    def see(**options):
        def work(rank):
            names = ("NEW", "WRITTEN", "LD_PRELOAD")
            return template_pid(), os.getcwd(), sys.path[0], *map(os.environ.get, names)

        return pb.spawn(work, preload="lib", **options)[0]

    first = see()[0]
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    here, loaded = str(tmp_path), os.environ.get("LD_PRELOAD")
    assert see(env={"NEW": "1"}) == (first, here, here, "1", "by lib", loaded)
    assert see() == see(env={"WRITTEN": "by lib"}) == (first, here, here, None, "by lib", loaded)
    assert see(env={"WRITTEN": "by me"})[4] == "by me"
    assert see()[0] == first


@pytest.mark.slow
def test_fresh_workers_and_other_jobs_discard_nothing_but_the_oldest_of_many(site):
    for name in "abcd":
        site.install(name)
    first = template(preload="a")
    template(preload=False), template(preload="b"), template(preload="c")
    assert template(preload="a") == first
    second = template(preload="b")
    template(preload="c"), template(preload="d")
    assert (is_running(first), is_running(second)) == (False, True)


def test_a_change_of_gpu_keeps_the_template_unless_a_preload_read_the_mask(host, site):
    host.gpus(4)
    site.install("lib")
    site.install("reader", "MASK = os.environ.get('CUDA_VISIBLE_DEVICES')")

    def work(rank):
        return template_pid(), os.environ["CUDA_VISIBLE_DEVICES"]

    first, second = (pb.spawn(work, devices=[index], preload="lib")[0] for index in (1, 2))
    assert second == (first[0], "2")
    assert [named("MASK", "reader", devices=[n]) for n in (1, 2)] == [(True, "1"), (True, "2")]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("SETTING", "VALUE = os.getenv('SETTING')"),
        ("SETTING", "VALUE = os.environb[b'SETTING'].decode()"),
        ("SETTING", "VALUE = dict(os.environ)['SETTING']"),
        ("SETTING", "import subprocess; VALUE = subprocess.getoutput('printf $SETTING')"),
        ("SETTING", "import ctypes; f = ctypes.CDLL('libc.so.6').getenv; f.restype = ctypes.c_char_p; VALUE = f(b'SETTING').decode()"),
        ("NATIVE_SETTING", "NATIVE.setting.restype = ctypes.c_char_p; VALUE = NATIVE.setting().decode()"),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_a_variable_that_a_preload_read_is_never_stale(site, native_code, name, code):
    site.install("lib", native_code + code)
    assert [named("VALUE", env={name: value}) for value in "aab"] == [(True, v) for v in "aab"]
    assert site.import_count("lib") == 2


def test_native_code_that_reads_other_variables_keeps_its_template(site, native_code):
    site.install("lib", native_code)
    assert named(env={"SWEEP": 1}) == named(env={"SWEEP": 2})


def test_a_variable_that_python_or_its_start_up_hooks_read_is_never_stale(site):
    write(site.directory / "sitecustomize.py", "import os; VALUE = os.environ.get('HOOKED')")

    def work(rank):
        return hash("text"), sys.modules["sitecustomize"].VALUE

    settings = [("1", "a"), ("1", "b"), ("2", "b")]
    seen = [pb.spawn(work, env={"PYTHONHASHSEED": s, "HOOKED": v})[0] for s, v in settings]
    assert [value for _, value in seen] == ["a", "b", "b"]
    assert seen[0][0] == seen[1][0] != seen[2][0]


@pytest.mark.parametrize(
    "code",
    [
        "VALUE = os.path.basename(os.getcwd())",
        "VALUE = open('name').read() if os.path.exists('name') else 'a'",
        "VALUE = 'b' if os.listdir() else 'a'",
    ],
)
@pytest.mark.slow
def test_the_working_directory_is_never_stale(site, tmp_path, monkeypatch, code):
    site.install("lib", code)
    (tmp_path / "a").mkdir()
    write(tmp_path / "b/name", "b")
    for name in "ab":
        monkeypatch.chdir(tmp_path / name)
        assert named("VALUE") == (True, name)


def test_the_command_line_is_never_stale(site, monkeypatch):
    site.install("lib", "import sys; VALUE = '--fast' in sys.argv")
    for argv in (["job"], ["job", "--fast"]):
        monkeypatch.setattr(sys, "argv", argv)
        assert named("VALUE") == (True, len(argv) == 2)


def test_edits_upgrades_settings_files_and_new_packages_are_seen(site, tmp_path):
    settings = write(tmp_path / "settings", "a")
    code = f"""
        import importlib.util
        VALUE = 1, open({str(settings)!r}).read(), bool(importlib.util.find_spec("extra"))
    """
    module = site.install("lib/__init__", code)
    pb.spawn(lambda rank: setattr(sys.modules["lib"], "VALUE", "stale"), preload="lib")
    assert named("VALUE") == (True, (1, "a", False))
    before = module.stat()
    module.write_text(module.read_text().replace("= 1,", "= 2,"))
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))  # As some installers leave it.
    assert named("VALUE") == (True, (2, "a", False))
    settings.write_text("b")
    assert named("VALUE") == (True, (2, "b", False))
    site.install("extra")
    assert named("VALUE") == (True, (2, "b", True))


def test_a_module_of_the_users_that_comes_to_hide_a_library_is_seen(site, tmp_path, monkeypatch):
    site.install("peft", "VALUE = 'installed'")
    (own := tmp_path / "own").mkdir()
    monkeypatch.syspath_prepend(own)

    def work(rank):
        import peft  # noqa: F401

        return look("peft", "VALUE")

    assert [pb.spawn(work)[0] for _ in range(2)][1] == (True, "installed")
    for value in ("own", "edited"):
        write(own / "peft.py", f"import os; PID = os.getpid(); VALUE = {value!r}")
        assert pb.spawn(work) == [(False, value)]


@pytest.mark.slow
def test_limits_and_the_umask_are_never_stale():
    code = """
        import resource
        pb.spawn(abs)
        seen = []
        for name, value in dict(MEMLOCK=4096, FSIZE=10**9, CPU=1000, NOFILE=200).items():
            limit = getattr(resource, f"RLIMIT_{name}")
            resource.setrlimit(limit, (value, resource.getrlimit(limit)[1]))
            seen += pb.spawn(lambda rank: resource.getrlimit(limit)[0])
        os.umask(0o077)
        print(seen + pb.spawn(lambda rank: os.umask(0)))
    """
    assert answer(code) == [4096, 10**9, 1000, 200, 0o077]


def test_a_killed_template_is_replaced():
    first = template()
    psutil.Process(first).kill()
    assert template() != first


def test_an_idle_template_ends_on_shutdown_and_by_itself():
    first = template()
    pb.shutdown()
    assert not psutil.pid_exists(first)
    env = {"PJRT_BRIDGE_TEMPLATE_IDLE_SECONDS": "0.2"}
    second = template(env=env)
    wait_until(lambda: not is_running(second))
    assert template(env=env) != second


@pytest.mark.parametrize("import_seconds", [0, 1000])
def test_the_template_ends_with_a_killed_caller(site, tmp_path, import_seconds):
    site.install(
        "lib",
        f"from support.workers import *; import pathlib\nannounce(pathlib.Path('pid')); time.sleep({import_seconds})",
    )
    code = "import time, pjrt_bridge as pb; pb.spawn(abs, preload='lib'); print(flush=True); time.sleep(1000)"
    with background(sys.executable, "-c", code, cwd=tmp_path) as caller:
        (pid,) = announced(tmp_path / "pid")
        if import_seconds == 0:
            caller.stdout.readline()
        family = [pid, *(child.pid for child in psutil.Process(pid).children())]
        assert len(family) == 1 + bool(
            import_seconds
        )  # While it imports, a child watches its caller.
        caller.kill()
        wait_until(lambda: not any(map(is_running, family)))

"""Compiled programs are kept between processes, and a cache never changes an answer."""

import hashlib
import os
import shutil
import sys

import numpy as np
import pytest

import pjrt_bridge as pb
from support.running import answer, require_namespaces, together

PROGRAM = """func.func @main(%x: tensor<f32> {tf.aliasing_output = 0 : i32}) -> tensor<f32> {
  %y = stablehlo.negate %x : tensor<f32>
  return %y : tensor<f32>
}"""
NEGATE = f"""
import numpy as np, pjrt_bridge as pb
print(pb.init().compile({PROGRAM!r})(np.float32(2))[0].numpy())
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PJRT_BRIDGE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(cache):
    """An entry that is written again is another file, so this changes with each compile."""
    return {file.name: file.stat().st_ino for file in cache.iterdir()}


def use(program=PROGRAM, device=0, donate=False, devices=2, **options):
    """Runs the program on a new client."""
    pb.shutdown()
    client = pb.init("cpu", devices, **options)
    executable = client.compile(program, [client.devices()[device]], donate=donate)
    return executable(np.float32(2))[0].numpy()


def new_entry(cache, program):
    use()
    before = entries(cache)
    use(program)
    (name,) = entries(cache).keys() - before.keys()
    return cache / name


def test_a_second_process_compiles_nothing(cache):
    assert answer(NEGATE) == -2
    first = entries(cache)
    assert first and cache.stat().st_mode & 0o777 == 0o700
    assert (answer(NEGATE), entries(cache)) == (-2, first)


def test_a_loaded_program_keeps_its_device_signature_and_donation(cache):
    use(device=1, donate=True)
    before, device = entries(cache), pb.devices()[1]
    negate, buffer = (
        pb.init().compile(PROGRAM, [device], donate=True),
        pb.init().put(np.float32(3), device),
    )
    (result,) = negate(buffer)
    assert (result.numpy(), result.device, repr(negate.inputs)) == (-3, device, "[float32[]]")
    assert entries(cache) == before
    with pytest.raises(pb.FailedPreconditionError, match="used it up"):
        buffer.numpy()


@pytest.mark.parametrize(
    "change",
    [
        {"program": PROGRAM.replace("negate", "abs")},
        {"device": 1},
        {"devices": 3},
        {"donate": True},
        {"options": {"unknown_to_the_plugin": 1}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_request_has_another_entry(cache, change):
    use()
    before = entries(cache)
    assert use(**change) == (2 if "program" in change else -2)
    assert entries(cache).keys() > before.keys()


@pytest.mark.slow
def test_another_plugin_processor_or_flag_has_another_entry(
    cache, tmp_path, build_fake, cpu_package
):
    plugin, cpuinfo = tmp_path / "plugin.so", tmp_path / "proc/cpuinfo"
    shutil.copy(build_fake("disguised_cpu"), plugin)
    cpuinfo.parent.mkdir()
    cpuinfo.write_text("flags : sse2\n")
    env = {
        "DISGUISE": "layout",
        "DISGUISED_PLUGIN": str(cpu_package / "xla_cpu_pjrt.so"),
        "PJRT_BRIDGE_CPU_PLUGIN": str(plugin),
        "PJRT_BRIDGE_SYSROOT": str(tmp_path),
    }

    def compiles(code=NEGATE):
        before = entries(cache) if cache.exists() else {}
        assert answer(code, env=env) == -2
        return entries(cache) != before

    assert compiles() and not compiles()
    os.utime(plugin, (1, 1))
    assert compiles()
    cpuinfo.write_text("flags : sse2 avx\n")
    assert compiles()
    env["XLA_FLAGS"] = "--xla_cpu_enable_fast_math=true"
    assert compiles()
    # The plugin may still hold the flags that it started with.
    assert compiles(f"pb.init(); del os.environ['XLA_FLAGS']\n{NEGATE}")


def test_a_processor_that_is_unknown_gets_no_cache(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("PJRT_BRIDGE_SYSROOT", str(tmp_path))
    with pytest.warns(RuntimeWarning, match="CPU's features"):
        assert use() == -2
    assert not entries(cache)


def sha256(data):
    return hashlib.sha256(data).hexdigest().encode()


def test_a_damaged_entry_is_replaced(cache):
    program = PROGRAM.replace("negate", "abs")
    entry = new_entry(cache, program)
    good, key = entry.read_bytes(), entry.stem.encode()
    assert good[:64] == sha256(key + sha256(good[64:]))
    for damaged in [
        b"",
        good[:-1],
        good[:-200] + bytes([good[-200] ^ 1]) + good[-199:],
        new_entry(cache, PROGRAM.replace("negate", "sign")).read_bytes(),
        sha256(key + sha256(b"0:junk")) + b"0:junk",  # Only the plugin can refuse this one.
        None,
    ]:
        entry.write_bytes(good if damaged is None else damaged)
        entry.chmod(0o666 if damaged is None else 0o644)
        before = entry.stat().st_ino
        assert use(program) == 2
        assert entry.stat().st_ino != before


@pytest.mark.slow
def test_many_processes_write_at_once(cache):
    assert together([([sys.executable, "-c", NEGATE], None)] * 6) == ["-2.0\n"] * 6
    written = entries(cache)
    assert {os.path.splitext(name)[1] for name in written} == {".pjrt"}
    assert (answer(NEGATE), entries(cache)) == (-2, written)


@pytest.mark.parametrize("limit", ["size=4k", "nr_inodes=2"])
def test_a_full_disk_costs_only_a_compile(tmp_path, limit):
    fill = f'mount -t tmpfs -o {limit},mode=700 none "$0" && head -c 4096 /dev/zero > "$0/full" && exec "$@"'
    code = (
        f"{NEGATE}\nprint([name for _, _, names in os.walk({str(tmp_path)!r}) for name in names])"
    )
    prefix = [*require_namespaces("m"), "sh", "-c", fill, tmp_path]
    assert answer(code, prefix=prefix, env={"PJRT_BRIDGE_CACHE_DIR": f"{tmp_path}/cache"}) == [
        "full"
    ]


def test_the_least_recently_used_entries_make_way(cache):
    use()
    used = entries(cache)
    for name in used:
        os.utime(cache / name, (1, 1))
    old, recent, mine = (
        cache / name for name in (f"{'a' * 64}.pjrt.7", f"{'b' * 64}.pjrt", "mine")
    )
    for age, file in enumerate([mine, old, recent], 2):
        file.touch()
        os.truncate(file, 1 << 30)
        os.utime(file, (age, age))
    use()
    use(donate=True)
    assert entries(cache).items() > used.items()
    assert [file.exists() for file in (old, recent, mine)] == [False, True, True]


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_directory_that_others_can_write_to_is_refused(cache, mode):
    client = pb.init()
    cache.chmod(mode)
    client.compile(PROGRAM)
    assert not entries(cache)
    with pytest.raises(pb.Error, match=r"(?s)other users can write.*chmod go-w"):
        use()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a directory away")
def test_another_users_directory_is_refused(cache):
    cache.mkdir(0o755)
    os.chown(cache, 12345, 12345)
    with pytest.raises(pb.Error, match="other users can write"):
        use()


def test_cache_dir_is_taken_as_typed_and_comes_before_the_variable(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    use(cache_dir=" ~/my programs/new/\n")
    chosen = tmp_path / "my programs/new"
    assert entries(chosen) and not cache.exists()
    assert pb.init(cache_dir=chosen).devices() == pb.devices()
    with pytest.raises(pb.FailedPreconditionError, match="with cache_dir"):
        pb.init(cache_dir=cache)
    shutil.rmtree(chosen)
    pb.init().compile(PROGRAM)
    assert entries(chosen)
    cache.touch()
    with pytest.raises(pb.FailedPreconditionError, match="Not a directory"):
        use()


def test_a_client_across_processes_says_that_it_keeps_nothing(cache, host, fake_plugin, setenv):
    def meet(rank):
        with pytest.warns(RuntimeWarning, match="distributed=True keeps none"):
            pb.init(distributed=True)

    setenv(PJRT_BRIDGE_CUDA_PLUGIN=fake_plugin)
    host.gpus(2)
    pb.spawn(meet, timeout=120)
    assert not cache.exists()

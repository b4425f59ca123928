"""Donation, views, signatures, waiting, and programs in files."""

import gc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import pjrt_bridge as pb
from support.running import DEADLINE, answer, answer_of, python

ALIASED, OFFERED = "{tf.aliasing_output = 0 : i32}", "{jax.buffer_donor = true}"
ONES = np.ones(4, np.float32)


def adder(first=ALIASED, second="", size=4):
    kind = f"tensor<{size}xf32>"
    return f"""func.func @main(%a: {kind} {first}, %b: {kind} {second}) -> {kind} {{
      %sum = stablehlo.add %a, %b : {kind}
      return %sum : {kind}
    }}"""


def view(buffer):
    return np.asarray(buffer, copy=False)


@pytest.fixture
def client():
    return pb.init("cpu", 2)


@pytest.mark.parametrize("mark", [ALIASED, OFFERED])
@pytest.mark.parametrize("place", [0, 1])
def test_only_the_marked_argument_is_used_up_and_its_memory_is_reused(client, mark, place):
    add = client.compile(adder(*(mark if each == place else "" for each in (0, 1))), donate=True)
    arguments = [client.put(ONES), client.put(ONES)]
    donated, kept = arguments[place], arguments[1 - place]
    address = view(donated).ctypes.data
    (total,) = add(*arguments)
    assert (view(total).ctypes.data, total.numpy().tolist()) == (address, [2] * 4)
    assert kept.numpy().tolist() == [1] * 4
    assert (donated.shape, donated.dtype) == ((4,), np.float32)
    for use in (
        pb.Buffer.numpy,
        pb.Buffer.block_until_ready,
        view,
        np.from_dlpack,
        lambda buffer: np.from_dlpack(buffer, copy=False),
        lambda buffer: add(buffer, ONES),
        lambda buffer: add(ONES, buffer),
    ):
        with pytest.raises(pb.FailedPreconditionError, match="used it up"):
            use(donated)


def test_a_donated_numpy_array_is_left_alone(client):
    array = ONES.copy()
    assert client.compile(adder(), donate=True)(array, array)[0].numpy().tolist() == [2] * 4
    assert array.tolist() == [1] * 4


def test_donating_nothing_warns(client):
    with pytest.warns(RuntimeWarning, match="marks no argument"):
        client.compile(adder(""), donate=True)


@pytest.mark.parametrize("read", [np.asarray, np.from_dlpack])
def test_a_live_view_prevents_donation(client, read):
    add, buffer = client.compile(adder(), donate=True), client.put(ONES)
    part = read(buffer, copy=False)[1:]
    with pytest.raises(pb.FailedPreconditionError, match="argument 0: it has a live view"):
        add(buffer, ONES)
    assert add(ONES, buffer)[0].numpy().tolist() == [2] * 4
    assert part.tolist() == [1] * 3
    del part
    gc.collect()
    assert add(buffer, ONES)[0].numpy().tolist() == [2] * 4


def test_a_refused_run_uses_nothing_up(client):
    add = client.compile(adder(), client.devices(), donate=True)
    first, second = (client.put(ONES, device) for device in client.devices())
    for other, words in [([second, second], "also donate it"), ([second, ONES[:2]], "takes")]:
        with pytest.raises(pb.InvalidArgumentError, match=words):
            add.run([[first, ONES], other])
    results = add.run([[first, ONES], [second, ONES * 2]])
    assert [total.numpy()[0] for (total,) in results] == [2, 3]


def test_threads_that_race_for_a_buffer_get_its_values_or_an_error(client):
    size = 1 << 16
    ones = client.put(np.ones(size, np.float32))
    keep, donate = (client.compile(adder(size=size), donate=each) for each in (False, True))
    uses = [
        lambda buffer: donate(buffer, ones)[0].numpy() - 1,
        lambda buffer: donate(buffer, ones)[0].numpy() - 1,
        lambda buffer: keep(buffer, ones)[0].numpy() - 1,
        lambda buffer: view(buffer).copy(),
        pb.Buffer.numpy,
    ]
    random = np.random.default_rng(0)
    with ThreadPoolExecutor(len(uses)) as pool:
        for _ in range(100):
            (buffer,) = keep(ones, ones)
            futures = {at: pool.submit(uses[at], buffer) for at in random.permutation(len(uses))}
            errors = {at: future.exception(DEADLINE) for at, future in futures.items()}
            assert errors[0] or errors[1]
            for at, error in errors.items():
                assert isinstance(error, pb.Error) or (futures[at].result() == 2).all()


@pytest.mark.slow
def test_one_thread_may_update_a_buffer_while_another_passes_it():
    assert answer_of("exported/update_and_read.py") == "finished"


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.complex64, ml_dtypes.bfloat16])
def test_a_view_is_read_only_and_outlives_its_buffer_and_client(shape, dtype):
    array = np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)
    buffer = pb.init().put(array)
    seen = view(buffer)
    assert np.shares_memory(seen, view(buffer)) or array.size == 0
    del buffer
    pb.shutdown()
    assert (seen.dtype, seen.shape, seen.tobytes()) == (dtype, shape, array.tobytes())
    with pytest.raises(ValueError, match="read-only"):
        seen[...] = 0


def test_a_view_that_would_need_a_copy_or_be_writable_is_refused(client):
    buffer = client.put(ONES)
    exported = np.from_dlpack(buffer, copy=False)
    assert np.shares_memory(exported, np.asarray(buffer, np.float32, copy=False))
    assert not exported.flags.writeable
    with pytest.raises(ValueError, match="WRITEABLE"):
        view(buffer).setflags(write=True)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(buffer, np.int8, copy=False)
    with pytest.raises(BufferError, match=r"DLPack 1\.0"):
        buffer.__dlpack__(copy=False)


def test_memory_in_another_order_has_no_view(build_fake, cpu_package):
    code = """
        import numpy as np, pytest
        (result,) = pb.init("cpu", plugin=sys.argv[1]).compile('''
            func.func @main(%x: tensor<2x3xi8>) -> (tensor<2x3xi8> {test.layout_mode = "{0,1}"}) {
              return %x : tensor<2x3xi8>
            }''')(np.eye(2, 3, 1, np.int8))
        for read, error in [(np.asarray, ValueError), (np.from_dlpack, BufferError)]:
            with pytest.raises(error, match="row-major"):
                read(result, copy=False)
        print(result.numpy().tolist())
    """
    env = {"DISGUISE": "layout", "DISGUISED_PLUGIN": str(cpu_package / "xla_cpu_pjrt.so")}
    assert answer(code, build_fake("disguised_cpu"), env=env) == [[0, 1, 0], [0, 0, 1]]


@pytest.mark.slow
def test_torch_takes_a_view():
    code = """
        import numpy as np, torch
        sent = [torch.arange(3, dtype=kind) for kind in (torch.float32, torch.bfloat16)]
        buffers = [pb.init().put(each) for each in sent]
        read = [torch.from_dlpack(each, copy=False) for each in buffers]
        print([a.dtype == b.dtype and torch.equal(a, b) and b.data_ptr() == np.asarray(c, copy=False).ctypes.data
               for a, b, c in zip(sent, read, buffers)])
    """
    assert answer(code) == [True, True]


def test_signatures(client):
    program = client.compile("""
        func.func @main(%unused: tensor<2x0xbf16>, %x: tensor<i64>) -> (tensor<i64>, tensor<3xi1>) {
          %flags = stablehlo.constant dense<true> : tensor<3xi1>
          return %x, %flags : tensor<i64>, tensor<3xi1>
        }""")
    assert [(each.shape, each.dtype) for each in program.inputs + program.outputs] == [
        ((2, 0), ml_dtypes.bfloat16),
        ((), np.int64),
        ((), np.int64),
        ((3,), np.bool_),
    ]
    assert program.inputs[1] == program.outputs[0] != program.outputs[1]
    assert repr(client.compile(adder()).outputs) == "[float32[4]]"
    nothing = client.compile("func.func @main() { return }")
    assert nothing.inputs == nothing.outputs == []


def test_waiting_and_viewing_raise_the_computations_error(build_fake, cpu_package):
    code = """
        import numpy as np, pytest
        buffer = pb.init("cpu", plugin=sys.argv[1]).put(1.0)
        for wait in (buffer.block_until_ready, lambda: np.asarray(buffer, copy=False)):
            with pytest.raises(pb.Error, match="PJRT_Client_Devices_Args"):
                wait()
    """
    env = {"DISGUISED_PLUGIN": str(cpu_package / "xla_cpu_pjrt.so")}
    python(code, build_fake("failing_cpu"), env=env)


def test_block_until_ready_returns_the_buffer(client):
    (total,) = client.compile(adder())(ONES, ONES)
    assert total.block_until_ready() is total


def test_a_program_may_be_a_path(client, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in ("my add@2.mlir", "add"):
        file = tmp_path / name
        file.write_text(adder())
        for typed in (file, str(file), name, f" ~/{name}\n"):
            assert client.compile(typed)(ONES, ONES)[0].numpy().tolist() == [2] * 4
    for missing in (tmp_path / "absent", "absent.mlir", tmp_path):
        with pytest.raises(pb.NotFoundError, match=f"{tmp_path}.*no such file"):
            client.compile(missing)

import base64

import ml_dtypes
import numpy as np
import psutil
import pytest

import pjrt_bridge as pb
from support.running import answer

TYPES = {
    np.bool_: "i1", np.int8: "i8", np.int16: "i16", np.int32: "i32", np.int64: "i64",
    np.uint8: "ui8", np.uint16: "ui16", np.uint32: "ui32", np.uint64: "ui64", np.float16: "f16",
    np.float32: "f32", np.float64: "f64", np.complex64: "complex<f32>",
    np.complex128: "complex<f64>", ml_dtypes.bfloat16: "bf16",
}  # fmt: skip
ADD = """func.func @main(%a: tensor<2xf32>, %b: tensor<2xf32>) -> tensor<2xf32> {
  %sum = stablehlo.add %a, %b : tensor<2xf32>
  return %sum : tensor<2xf32>
}"""
ALL_REDUCE = """func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<ui32>) {
  %sum = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
  }) {replica_groups = dense<> : tensor<0x0xi64>} : (tensor<2xf32>) -> tensor<2xf32>
  %id = stablehlo.replica_id : tensor<ui32>
  return %sum, %id : tensor<2xf32>, tensor<ui32>
}"""
# x * x on three floats, from stablehlo.serialize_portable_artifact_str(text, "1.0.0").
SQUARE_BYTECODE = base64.b64decode(
    "TUzvUg1TdGFibGVITE9fdjEuMC4wAAEZBQEFCQEDCwMHDxMXAysVBwENCxMTExMTAwkLCwsLAwcT"
    "FwcCUQUNFwEBARcBAwMXAQMjFwEFERcBBwcDASMDHQ8dESkDDQURAwEDAQkETQUBUAMBBwQ9AwEF"
    "A1AFAwcEKQMFCwMDBwAFBgkDAQUBAQcECwMDBgMBBQEAiRMDCwUVGREPCxFidWlsdGluAHZobG8A"
    "bW9kdWxlAGZ1bmNfdjEAbXVsdGlwbHlfdjEAcmV0dXJuX3YxAC0AbWFpbgAACBUFBQEBCw0PDRET"
)
PAIR = np.array([1, 2], np.float32)


@pytest.fixture
def client():
    return pb.init("cpu", 2)


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_round_trips_in_every_layout(client, dtype):
    block = (np.arange(24).reshape(2, 3, 4) % 5).astype(dtype)
    views = [block, block.T, block[:, ::-2], np.broadcast_to(block[0, 0], (3, 4))]
    for array in [*views, block[0, 0, 1, ...], block[:0], block[:, :0]]:
        buffer = client.put(array)
        assert (buffer.shape, buffer.dtype, buffer.device) == (array.shape, dtype, pb.device())
        assert_same(buffer.numpy(), array)


@pytest.mark.parametrize(("dtype", "name"), TYPES.items())
def test_every_type_goes_through_a_program(client, dtype, name):
    transpose = client.compile(f"""
        func.func @main(%x: tensor<2x3x{name}>) -> tensor<3x2x{name}> {{
          %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3x{name}>) -> tensor<3x2x{name}>
          return %t : tensor<3x2x{name}>
        }}""")
    array = np.array([[0, 1, 2], [3, 0, 5]]).astype(dtype)
    assert_same(transpose(array)[0].numpy(), array.T)


@pytest.mark.parametrize(
    "value", [3, 2.5, True, 1j, [[1, 2]], np.float32(4), np.arange(3, dtype=">i4")]
)
def test_anything_numpy_reads_is_put(client, value):
    assert client.put(value).numpy().tolist() == np.asarray(value).tolist()


def test_an_array_that_cannot_export_dlpack_is_read_by_numpy(client):
    class OnDevice:
        def __dlpack__(self, **options):
            raise BufferError

        def __array__(self, dtype=None, copy=None):
            return PAIR

    assert_same(client.put(OnDevice()).numpy(), PAIR)


@pytest.mark.slow
def test_dlpack_tensors_are_put():
    code = """
        import torch
        tensor = torch.arange(6.0).reshape(2, 3).T[1:]
        read = [pb.init().put(tensor.to(kind)).numpy() for kind in (torch.float32, torch.bfloat16)]
        print([(array.dtype.name, array.astype(float).tolist()) for array in read])
    """
    assert answer(code) == [(name, [[1, 4], [2, 5]]) for name in ("float32", "bfloat16")]


@pytest.mark.slow
def test_torch_reads_a_buffer_and_its_flagged_views_keep_their_sign():
    code = """
        import torch
        client, values = pb.init(), torch.tensor([1 + 2j, 3 + 4j])
        kinds = (torch.bool, torch.int8, torch.bfloat16, torch.float16, torch.float64)
        sent = [values.conj(), values.conj().imag, *(values.real.to(kind) for kind in kinds)]
        read = [torch.from_dlpack(client.put(each)) for each in sent]
        print([a.dtype == b.dtype and torch.equal(a, b) for a, b in zip(sent, read)])
    """
    assert answer(code) == [True] * 7


def test_numpy_reads_a_buffer_as_a_copy(client):
    buffer = client.put(PAIR)
    np.asarray(buffer)[:] = 0
    for read in (np.asarray, np.from_dlpack, lambda each: client.put(each).numpy()):
        assert_same(read(buffer), PAIR)
    assert_same(np.array(buffer, np.int8), PAIR.astype(np.int8))


def test_a_buffer_is_a_copy_and_is_not_donated_unasked(client):
    array = PAIR.copy()
    buffer = client.put(array)
    array[:] = 0
    add = client.compile(
        ADD.replace("%a: tensor<2xf32>", "%a: tensor<2xf32> {tf.aliasing_output = 0 : i32}")
    )
    assert [add(buffer, buffer)[0].numpy().tolist() for _ in range(2)] == [[2, 4]] * 2


@pytest.mark.parametrize("count", [4, 8])
def test_all_reduce(count):
    client = pb.init("cpu", count)
    devices = client.devices()[::-1]
    results = client.compile(ALL_REDUCE, devices).run([[PAIR * n] for n in range(count)])
    for replica, (total, replica_id) in enumerate(results):
        assert total.numpy().tolist() == (PAIR * sum(range(count))).tolist()
        assert (replica_id.numpy(), total.device) == (replica, devices[replica])


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("", "main"),
        ("nonsense", "nonsense"),
        (b"ML\xefR\x01garbage", "Cannot compile"),
        (None, "NoneType"),
        (ADD.replace("main", "other"), "main"),
        (ADD.replace("2xf32", "?xf32"), "dynamism"),
        ("func.func @main(%a: tuple<tensor<f32>>) { return }", "tuple"),
        ("func.func private @main(%a: tensor<f32>) -> tensor<f32> // return", "no body"),
        (
            "func.func private @f()\nfunc.func @main() { call @f() : () -> ()\n return }",
            "@f has no body",
        ),
        (ALL_REDUCE.replace("<> : tensor<0x0", "<[[0, 1]]> : tensor<1x2"), "name replica 1"),
        (
            """
            "func.func"() <{function_type = () -> (), sym_name = "main"}> ({
              "func.call"() <{callee = @main}> : () -> ()
              "func.return"() : () -> ()
            }) : () -> ()""",
            "recursive",
        ),
        ("func.func @main() { func.call @main() : () -> ()\n return }", "recursive"),
    ],
)
def test_a_bad_program_is_an_error(client, program, words):
    with pytest.raises(pb.Error, match=words):
        client.compile(program)


def test_bytecode_runs_and_a_truncated_copy_is_an_error(client):
    square = client.compile(SQUARE_BYTECODE)
    assert square(np.array([1, 2, 3], np.float32))[0].numpy().tolist() == [1, 4, 9]
    for size in range(len(SQUARE_BYTECODE)):
        with pytest.raises(pb.Error, match="the file is whole" if size >= 4 else "Cannot compile"):
            client.compile(SQUARE_BYTECODE[:size])


def test_bytecode_newer_than_the_plugin_is_named(client):
    newer = SQUARE_BYTECODE.replace(b"v1.0.0", b"v9.0.0").replace(b"multiply_v1", b"multiply_v9")
    with pytest.raises(pb.Error, match=r"StableHLO 9\.0\.0, and the plugin reads only up to 1\."):
        client.compile(newer)


def test_a_helper_may_be_called_twice(client):
    call = "func.call @helper(%{}, %x) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>"
    main = f"""func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{ // call @main
      %y = {call.format("x")}
      %z = {call.format("y")}
      return %z : tensor<2xf32>
    }}"""
    triple = client.compile((ADD.replace("@main", "private @helper") + main).encode())
    assert triple(PAIR)[0].numpy().tolist() == [3, 6]


def test_misuse_is_an_error(client):
    first, second = client.devices()
    add = client.compile(ADD)
    for misuse, words in [
        (lambda: add(PAIR), "takes 2 arguments"),
        (lambda: add(PAIR, PAIR.astype(np.int32)), r"1 is int32\[2\], but .* float32\[2\]"),
        (lambda: add(PAIR, PAIR.reshape(1, 2)), r"float32\[1,2\]"),
        (lambda: add(PAIR, client.put(PAIR, second)), "on device 1"),
        (lambda: add(PAIR, None), "no type object"),
        (lambda: add.run([]), "1 device"),
        (lambda: add.run([PAIR]), "must be a list"),
        (lambda: client.compile(ADD, [first, second])(PAIR, PAIR), "run()"),
        (lambda: client.compile(ADD, [first, first]), "twice"),
        (lambda: client.compile(ADD, []), "at least one"),
        (lambda: client.put(PAIR, 0), "as a device"),
        (lambda: client.put(["text"]), "no type <U4"),
        (lambda: client.put([[1], [2, 3]]), "Cannot read"),
    ]:
        with pytest.raises(pb.InvalidArgumentError, match=words):
            misuse()


def test_objects_outlive_shutdown_but_do_not_mix_with_the_next_client():
    add, buffer = pb.init().compile(ADD), pb.init().put(PAIR)
    pb.shutdown()
    assert add(buffer, PAIR)[0].numpy().tolist() == [2, 4]
    assert not pb.is_initialized()
    with pytest.raises(pb.InvalidArgumentError, match="another client"):
        pb.init().compile(ADD)(buffer, buffer)
    with pytest.raises(pb.InvalidArgumentError, match="another client"):
        pb.init().put(PAIR, buffer.device)


@pytest.mark.slow
def test_100_000_executions_leak_nothing(client):
    add, buffer = client.compile(ADD), client.put(PAIR)

    def memory_after(count):
        for _ in range(count):
            add(buffer, PAIR)[0].numpy()
        return psutil.Process().memory_info().rss

    before = memory_after(10_000)
    assert memory_after(100_000) - before < 1_000_000  # The smallest allocation each would be 3 MB.

"""Programs on which XLA alone would crash, hang or give a wrong answer."""

import select
import signal
import sys

import numpy as np
import psutil
import pytest

import pjrt_bridge as pb
from support.running import DEADLINE, ROOT, answer, background, wait_until

SCALAR = "tensor<i32>"
NEGATE = "stablehlo.negate %x"
CUBE = np.arange(24, dtype=np.int32).reshape(2, 3, 4)


def function(name, operation, kind=SCALAR, argument="", result=""):
    return f"""func.func @{name}(%x: {kind} {argument}) -> ({kind} {result}) {{
      %y = {operation} : ({kind}) -> {kind}
      return %y : {kind}
    }}"""


def chained_calls(count):
    names = ["main", *(f"f{n}" for n in range(count))]
    calls = [function(name, f"func.call @f{n}(%x)") for n, name in enumerate(names[:-1])]
    return "".join([*calls, function(names[-1], NEGATE)])


def nested_regions(count):
    operation = NEGATE
    for level in range(count):
        inner = f"%y{level} = {operation} : ({SCALAR}) -> {SCALAR}"
        operation = f'"stablehlo.case"(%x) ({{ {inner} stablehlo.return %y{level} : {SCALAR} }})'
    return function("main", operation)


def nested_lists(count):
    return f"module attributes {{a.b = {'[' * count}{']' * count}}} {{{function('main', NEGATE)}}}"


@pytest.mark.parametrize(
    ("make", "most"), [(chained_calls, 509), (nested_regions, 254), (nested_lists, 511)]
)
def test_the_stated_depth_compiles_and_one_more_is_refused(make, most):
    assert pb.init().compile(make(most))(np.int32(3))[0].numpy() == -3
    for count in (most + 1, 5000):
        with pytest.raises(pb.InvalidArgumentError, match="more than 512 deep"):
            pb.init().compile(make(count))


@pytest.mark.parametrize(
    "use",
    [
        'stablehlo.composite "a.b" %x {decomposition = @g}',
        'func.call @"g"(%x)',
        "stablehlo.custom_call @other(%x) {called_computations = [@g]}",
    ],
)
def test_a_function_that_reaches_itself_in_any_way_is_refused(use):
    with pytest.raises(pb.InvalidArgumentError, match="@g is recursive"):
        pb.init().compile(function("main", use) + function("g", use))


def test_a_custom_call_may_share_its_functions_name():
    program = function("main", "func.call @g(%x)") + function("g", "stablehlo.custom_call @g(%x)")
    with pytest.raises(pb.NotFoundError, match="custom call that this plugin does not provide"):
        pb.init().compile(program)


@pytest.mark.parametrize(
    "operation",
    [
        '"stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 127]]> : tensor<1x2xi64>}',
        '"stablehlo.collective_broadcast"(%x) {replica_groups = dense<"0x'
        + np.arange(128, dtype="<i8").tobytes().hex()
        + '"> : tensor<1x128xi64>}',
    ],
    ids=["pairs", "hexadecimal"],
)
def test_a_replica_that_has_no_device_is_refused(operation):
    with pytest.raises(pb.InvalidArgumentError, match="name replica 127"):
        pb.init().compile(function("main", operation))


def test_a_byte_order_mark_is_ignored_and_utf_16_is_named():
    program = function("main", NEGATE)
    for marked in ("\ufeff" + program, program.replace("\n", "\r\n").encode("utf-8-sig")):
        assert pb.init().compile(marked)(np.int32(3))[0].numpy() == -3
    with pytest.raises(pb.InvalidArgumentError, match="UTF-16"):
        pb.init().compile(program.encode("utf-16"))


@pytest.mark.parametrize("layout", ["{0,1,2}", "{1,0,2}", "auto"])
def test_a_result_with_a_layout_can_be_the_next_argument(layout):
    request = f'{{mhlo.layout_mode = "{layout}"}}'
    negate = pb.init().compile(function("main", NEGATE, "tensor<2x3x4xi32>", request, request))
    assert negate(negate(negate(CUBE)[0])[0])[0].numpy().tolist() == (-CUBE).tolist()


def test_a_layout_that_the_plugin_chose_is_read_right(build_fake, cpu_package):
    code = """
        import numpy as np
        cube = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
        client = pb.init("cpu", plugin=sys.argv[1])
        print([client.compile(program)(cube)[0].numpy().tolist() for program in sys.argv[2:]])
    """
    programs = [
        function(
            "main", NEGATE, "tensor<2x3x4xi32>", result=f'{{test.layout_mode = "{{{order}}}"}}'
        )
        for order in ("0,1,2", "1,0,2", "2,0,1", "0,2,1")
    ]
    env = {"DISGUISE": "layout", "DISGUISED_PLUGIN": str(cpu_package / "xla_cpu_pjrt.so")}
    assert answer(code, build_fake("disguised_cpu"), *programs, env=env) == [(-CUBE).tolist()] * 4


@pytest.mark.parametrize("size", [2, 256], ids=["run_inside_the_call", "run_in_the_background"])
def test_ctrl_c_ends_the_wait_and_the_process(size):
    with background(sys.executable, ROOT / "tests/programs/exported/endless_loop.py", size) as job:
        process = psutil.Process(job.pid)
        wait_until(lambda: select.select([job.stdout], [], [], 0)[0])
        started = process.cpu_times().user
        wait_until(lambda: process.cpu_times().user > started + 0.1)
        job.send_signal(signal.SIGINT)
        printed, errors = job.communicate(timeout=DEADLINE)
    assert (float(printed), job.returncode) == (size, -signal.SIGINT)
    assert errors.endswith("KeyboardInterrupt\n")

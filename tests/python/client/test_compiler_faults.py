"""Programs give the right values on a plugin that folds constants wrongly and drops NaNs."""

import pickle
import sys

import numpy as np
import pytest

import pjrt_bridge as pb
from support.running import PROGRAMS, answer, run, without_network

GATHER = """func.func @main() -> tensor<2x2xf32> {
  %table = stablehlo.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  %columns = stablehlo.constant dense<[[2], [0]]> : tensor<2x1xi32>
  %taken = "stablehlo.gather"(%table, %columns) {slice_sizes = array<i64: 2, 1>,
    dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [1],
      start_index_map = [1], index_vector_dim = 1>} : (tensor<2x3xf32>, tensor<2x1xi32>) -> tensor<2x2xf32>
  %twos = stablehlo.constant dense<2.0> : tensor<2x2xf32>
  %doubled = stablehlo.multiply %taken, %twos : tensor<2x2xf32>
  return %doubled : tensor<2x2xf32>
}"""


@pytest.mark.slow
def test_seeded_programs_give_jaxs_results(tmp_path, subtests):
    file, script = tmp_path / "cases.pickle", PROGRAMS / "exported/constant_inputs.py"
    run(*without_network(), sys.executable, script, file, env={"JAX_PLATFORMS": "cpu"})
    for name, (program, expected) in pickle.loads(file.read_bytes()).items():
        with subtests.test(name):
            np.testing.assert_array_equal(pb.init().compile(program)()[0].numpy(), expected)


@pytest.mark.parametrize(
    ("flags", "keeps"), [("", True), ("--xla_cpu_enable_fast_min_max=true", False)]
)
def test_minimum_and_maximum_keep_a_nan_unless_the_user_says(flags, keeps):
    code = """
        import numpy as np
        pair = np.array([np.nan, 1], np.float32)
        results = pb.init().compile('''
            func.func @main(%a: tensor<2xf32>, %b: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
              %low = stablehlo.minimum %a, %b : tensor<2xf32>
              %high = stablehlo.maximum %a, %b : tensor<2xf32>
              return %low, %high : tensor<2xf32>, tensor<2xf32>
            }''')(pair, pair[::-1])
        print([bool(np.isnan(each).all()) for each in results])
    """
    assert answer(code, env={"XLA_FLAGS": flags}) == [keeps] * 2


@pytest.mark.parametrize("in_file", [False, True])
def test_the_users_flags_stay_in_force(tmp_path, in_file):
    flags = f"--xla_disable_hlo_passes='cse,dce' --xla_dump_to={tmp_path}"
    if in_file:
        (tmp_path / "flags").write_text(flags)
        flags = str(tmp_path / "flags")
    code = "print(pb.init().compile(sys.argv[1])()[0].numpy().tolist())"
    program = f"module @mine {{ {GATHER} }}"
    assert answer(code, program, env={"XLA_FLAGS": flags}) == [[6, 2], [12, 8]]
    (options,) = tmp_path.glob("*mine.debug_options")
    assert all(
        f'xla_disable_hlo_passes: "{name}"' in options.read_text() for name in ("cse", "dce")
    )


def test_flags_that_change_after_init_remove_no_workaround():
    code = """
        import numpy as np
        client = pb.init("cpu")
        os.environ["XLA_FLAGS"] = "--xla_cpu_enable_fast_min_max=false --xla_enable_hlo_passes_only="
        print(client.compile(sys.argv[1])()[0].numpy().tolist())
    """
    assert answer(code, GATHER) == [[6, 2], [12, 8]]


def test_a_second_process_gets_the_workaround_from_what_the_first_found(tmp_path):
    # With this flag the probe finds one fault and not the other, so the two cannot be mixed up.
    env = {
        "PJRT_BRIDGE_CACHE_DIR": str(tmp_path),
        "XLA_FLAGS": "--xla_cpu_enable_fast_min_max=false",
    }
    code = "print(pb.init().compile(sys.argv[1])()[0].numpy().tolist())"
    for name in ("first", "second"):
        assert answer(code, f"module @{name} {{ {GATHER} }}", env=env) == [[6, 2], [12, 8]]

"""Programs that JAX exported give JAX's results, or an error with the real cause."""

import pickle
import sys

import numpy as np
import pytest

import pjrt_bridge as pb
from support.running import ROOT, run, without_network

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    file = tmp_path_factory.mktemp("jax") / "programs.pickle"
    script = ROOT / "tests/programs/exported/export_with_jax.py"
    run(*without_network(), sys.executable, script, file, env={"JAX_PLATFORMS": "cpu"})
    return pickle.loads(file.read_bytes())


def compare(client, program, case):
    executable = client.compile(program, client.devices()[: len(case["arguments"])])
    for ours, theirs in zip(executable.run(case["arguments"]), case["results"], strict=True):
        for buffer, expected in zip(ours, theirs, strict=True):
            assert (buffer.dtype, buffer.shape) == (expected.dtype, expected.shape)
            tolerance = 2e-5 if expected.dtype in (np.float32, np.complex64) else 0
            found = np.asarray(buffer, complex)
            np.testing.assert_allclose(found, expected.astype(complex), tolerance, tolerance)


def test_each_program_in_each_form_gives_jaxs_results(exported, subtests, tmp_path):
    client, runnable, too_new = pb.init("cpu", 4, cache_dir=tmp_path), exported[0], []
    for name, case in runnable.items():
        for form, program in case["forms"].items():
            with subtests.test(f"{name} as {form}"):
                try:
                    compare(client, program, case)
                    compare(client, program, case)  # From the cache.
                except pb.Error as error:
                    if form != "bytecode" or "the plugin reads only up to" not in error.message:
                        raise
                    assert "mlir_module()" in error.hint  # Which is the form "text".
                    too_new.append(name)
    assert len(too_new) <= len(runnable) // 5, too_new


def test_a_collective_for_several_replicas_is_refused_on_one_device_in_every_form(exported):
    collectives = [case for case in exported[0].values() if len(case["arguments"]) > 1]
    assert len(collectives) == 7
    for case in collectives:
        for program in case["forms"].values():
            with pytest.raises(pb.InvalidArgumentError, match="name replica 3"):
                pb.init("cpu").compile(program)


@pytest.mark.parametrize(
    ("name", "cause", "remedy"),
    [
        ("lapack", "comes with jaxlib.*lapack_", "outside the program"),
        ("shard_map", "is sharded", "for one device"),
        ("shard_map_with_psum", "is sharded", "for one device"),
        ("symbolic_shape", "unknown size", "fixed shapes"),
        ("callback", "calls back", "jax.debug.print"),
        ("serialized", r"Exported\.serialize", "mlir_module_serialized"),
        ("hlo", "HLO text", "as_text"),
    ],
)
def test_what_the_plugin_cannot_run_gets_its_cause_and_remedy(exported, name, cause, remedy):
    client = pb.init("cpu", 4)
    for program in exported[1][name].values():
        for devices in (client.devices()[:1], client.devices()):
            with pytest.raises(pb.Error, match=f"(?s){cause}") as caught:
                client.compile(program, devices)
            assert remedy in caught.value.hint

"""With the real torch_xla, in the environment that `make test-xla` builds."""

import ast
import sys

import pytest

from support.running import PROGRAMS, ROOT, answer, answer_of, run, without_network

IMPORTS = """
        import pytest, torch, torch.distributed as dist, torch_xla
        import torch_xla.core.xla_model as xm, torch_xla.runtime as xr
        from pjrt_bridge.integrations import torch_xla as xmp
        from support import training
"""


def test_the_ported_script():
    done = run(sys.executable, ROOT / "examples/xla_port.py", env={"CPU_NUM_DEVICES": "2"})
    assert done.stdout.splitlines()[-1] == "slope 3.00 on 2 replicas"


@pytest.mark.parametrize("count", [2, 3])
def test_xm_and_ddp_match_one_process(count):
    assert answer_of("xla/training.py", count) is False


def test_counts_agree_and_torch_xla_owns_the_device():
    code = f"""{IMPORTS}
        def work(rank):
            for name in ("world_size", "global_ordinal", "local_ordinal", "process_index", "process_count",
                         "local_process_count", "host_index", "device_type"):
                assert getattr(xr, name)() == getattr(pb, name)(), name
            with pytest.raises(pb.FailedPreconditionError, match=r"torch_xla\\.device\\(\\)"):
                pb.device()
            return rank, xr.global_device_count(), xm.is_master_ordinal(local=False)
        print(xmp.spawn(work, nprocs=3))
    """
    assert answer(code) == [(0, 3, True), (1, 3, False), (2, 3, False)]


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_xm_collectives_are_right_or_raise(mode):
    printed = run(sys.executable, PROGRAMS / "xla/collectives.py", mode).stdout.splitlines()[-1]
    own, gathered, part = [11, 12], [1, 2, 11, 12], [14]
    assert ast.literal_eval(printed) == {
        "sum": [12, 14],
        "mean": [6, 7],
        **dict.fromkeys(["max of a list", "groups", "broadcast"], own),
        **dict.fromkeys(["gather", "gather unpinned", "gather a list", "gather into"], gathered),
        **dict.fromkeys(["scatter", "scatter a list", "scatter into", "scatter into a list"], part),
        "all to all": [2, 12],
        "permute": [1, 2],
        "gradient": [6, 6],
        "rendezvous": [b"", b"x"],
        "mesh_reduce": 3,
    }


def test_a_collective_that_torch_xla_renames_stops_the_job():
    errors = run(sys.executable, PROGRAMS / "xla/renamed_collective.py", status=1).stderr
    assert "has changed xm.all_to_all." in errors


def test_the_xla_backend_moves_xla_tensors():
    assert answer_of("xla/backend.py") == (
        [[10, 12], [0, 1], [0, 1], [0, 1, 10, 11], [12], [1, 11], [0, 1]],
        [0, 1],
    )


def test_on_a_tpu_mesh_torch_xlas_ordinals_are_adopted(host, build_fake, cpu_package):
    host.tpus("v4", 4)
    code = f"""{IMPORTS}
        def work(rank):
            dist.init_process_group("xla", init_method="xla://")
            assert rank == pb.global_ordinal() == xr.global_ordinal() == dist.get_rank()
            print("I am", rank)
            return pb.process_index(), pb.is_master(), xr.world_size()
        import pathlib, tempfile
        with tempfile.TemporaryDirectory() as logs:
            results = xmp.spawn(work, log_dir=logs)
            assert all(f"I am {{n}}" in pathlib.Path(logs, f"rank-{{n}}.log").read_text() for n in range(4))
        print(results)
    """
    env = {
        "PJRT_DEVICE": "TPU",
        "TPU_ACCELERATOR_TYPE": "v4-8",
        "TPU_LIBRARY_PATH": build_fake("disguised_cpu"),
        "DISGUISED_PLUGIN": str(cpu_package / "xla_cpu_pjrt.so"),
        "DISGUISE": "mesh",
    }
    assert answer(code, env=env, prefix=without_network()) == [(3 - n, n == 0, 4) for n in range(4)]


def test_what_torch_xla_cannot_do_is_refused(host):
    host.gpus(1)
    code = f"""{IMPORTS}
        for request in ({{"accelerator": "cuda"}}, {{"devices_per_process": 2}}):
            with pytest.raises(pb.InvalidArgumentError):
                xmp.spawn(abs, **request)
        print(xmp.spawn(abs, join=False, devices="free").results())
    """
    assert answer(code) == [0]

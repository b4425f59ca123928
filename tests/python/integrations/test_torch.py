import pytest

from support.running import answer, answer_of

IMPORTS = """
        import psutil, torch, torch.distributed as dist
        from pjrt_bridge.integrations.torch import process_group
        from support import training
"""


@pytest.mark.slow
def test_replicas_match_one_process_twice_over_and_listen_only_on_loopback():
    assert answer_of("torch_groups/twice_over.py") == ("gloo", "cpu", {"127.0.0.1"})


@pytest.mark.slow
def test_a_failure_inside_the_group_is_blamed_on_its_rank():
    code = f"""{IMPORTS}
        def work(rank):
            with process_group():
                dist.barrier()
                assert rank != 2
                dist.barrier()
        try:
            pb.spawn(work, nprocs=3)
        except pb.WorkerError as error:
            print(error.rank)
    """
    assert answer(code) == 2


@pytest.mark.slow
def test_an_exception_gets_out_while_a_collective_is_pending_and_a_new_group_can_follow():
    code = f"""{IMPORTS}
        import contextlib
        def work(rank):
            with contextlib.suppress(KeyError), process_group():
                if rank == 1:
                    dist.all_reduce(torch.ones(1), async_op=True)  # The teardown waits for it.
                    raise KeyError
                pb.barrier(timeout=60)
                dist.all_reduce(torch.ones(1))
            if rank == 1:
                pb.barrier(timeout=60)
            with process_group():
                dist.all_reduce(total := torch.ones(1))
                return int(total)
        print(pb.spawn(work, nprocs=2, timeout=150))
    """
    assert answer(code) == [2, 2]


@pytest.mark.slow
def test_a_program_that_never_leaves_the_block_still_ends():
    code = f"""{IMPORTS}
        block = process_group()
        print(repr(block.__enter__().type))
    """
    assert answer(code) == "cpu"


@pytest.mark.slow
def test_the_device_follows_the_launch_and_needs_no_plugin(host):
    host.gpus(4).tpus("v4", 4)
    code = """
        from pjrt_bridge.integrations.torch import _own_device_and_backend, torch
        def work(rank):
            torch.version.cuda = "13.0"
            try:
                return str(_own_device_and_backend(pb.placement())[0])
            except pb.Error as error:
                return error.hint
        print([pb.spawn(work, **request)[-1] for request in (
            {"devices": "cuda:3,cuda:1"}, {"accelerator": "tpu"}, {"accelerator": "cpu", "devices_per_process": 2}
        )])
    """
    device, on_tpu, with_threads = answer(code, env={"PJRT_BRIDGE_CUDA_PLUGIN": "/gone.so"})
    assert (device, "torch_xla" in on_tpu, "devices_per_process=1" in with_threads) == (
        "cuda:1",
        True,
        True,
    )


@pytest.mark.slow
def test_counters_trace_and_are_never_stale():
    code = f"""{IMPORTS}
        def counts(x):
            return x + pb.world_size() * 100 + pb.global_ordinal() * 10 + pb.local_ordinal() + (1000 if pb.is_master() else 0)
        def work(rank):
            import pjrt_bridge.integrations.torch
            return int(torch.compile(counts, fullgraph=True, backend="eager")(torch.zeros(())))
        in_workers = pb.spawn(work, nprocs=2)
        before = work(0)
        pb.set_replication_devices(pb.init("cpu", 3).devices())
        print((in_workers, before, work(0)))
    """
    assert answer(code) == ([1200, 211], 1100, 1300)

"""Unmodified torch code in workers."""

import socket
import sys
import threading
import types

import pytest

from pjrt_bridge._frameworks.torch import rendezvous
from pjrt_bridge._launcher.control import ports
from support.running import COMMAND, PROGRAMS, needs, run

pytestmark = [pytest.mark.slow, needs("torch")]


def test_ddp_matches_one_process_also_after_the_caller_made_a_client(script):
    command = script("""
        from support import training
        def work(rank):
            assert pb.device().platform == "cpu"
            return training.ddp(rank)
        if __name__ == "__main__":
            training.check(spawn(work, nprocs=2), 2)
            pb.init("cpu", 2)
            training.check(spawn(work, nprocs=3), 3)
            print("matched")
    """)
    assert run(*command).stdout == "matched\n"


def test_ending_straight_after_a_collective_never_hangs_or_aborts(preload):
    launches, workers = (30, 8) if preload is None else (2, 3)
    program = PROGRAMS / "torch_groups/abrupt_ends.py"
    done = run(sys.executable, program, launches, workers, preload, timeout=800)
    assert (done.stdout, done.stderr) == (f"{launches * workers}\n", "")


def test_a_group_can_be_made_again_in_one_worker(script):
    command = script("""
        def work(rank):
            from support import training  # torch arrives after the worker has started.
            return [training.ddp(rank) for _ in range(8)][-1]
        if __name__ == "__main__":
            results = spawn(work, nprocs=2, timeout=120)
            from support import training
            training.check(results, 2)
            print("matched")
    """)
    assert run(*command).stdout == "matched\n"


def test_a_destroyed_group_frees_its_port_and_a_new_rank_can_join_the_next(free_port):
    with ports.reserve() as other_port:
        done = run(sys.executable, PROGRAMS / "torch_groups/regroup.py", free_port, other_port)
    assert done.stdout == "[3, 3, 3]\n"


@pytest.mark.parametrize(
    ("module", "change", "lost"),
    [
        ("distributed.rendezvous", ("_create_c10d_store", "_next_name"), "_create_c10d_store"),
        ("distributed.rendezvous", ("hostname, port, rank, world_size, timeout, use_libuv=True\n) -> Store:", "host, port, rank, world_size, timeout, use_libuv=True):\n    hostname = host"), "parameter hostname"),
        ("nn.parallel.distributed", ("_ddp_init_helper", "_next_name"), "_ddp_init_helper"),
    ],
)  # fmt: skip
def test_a_name_that_torch_has_lost_costs_only_its_remedy(tmp_path, module, change, lost):
    program = PROGRAMS / "torch_groups/next_torch.py"
    done = run(COMMAND, "run", "-n", 2, "--preload", "none", program, f"torch.{module}", *change)
    assert done.stdout == "trained\n" * 2
    assert [lost in line for line in done.stderr.splitlines()] == [True] * 2


def test_a_file_store_is_removed_for_the_next_launch(script):
    command = script("""
        import torch.distributed as dist
        from support.running import is_running, wait_until
        def work(rank, destroy):
            dist.init_process_group("gloo", f"file://{HERE}/store", rank=rank, world_size=2)
            dist.all_gather_object(pids := [None, None], os.getpid())
            # torch keeps the file if two ranks let go of it at once, whatever started them.
            wait_until(lambda: rank == 0 or not is_running(pids[0]))
            if destroy:
                dist.destroy_process_group()
        if __name__ == "__main__":
            print([spawn(work, [destroy], 2, timeout=60) and (HERE / "store").exists() for destroy in (1, 0)])
    """)
    assert run(*command).stdout == "[False, False]\n"


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_data_loaders_run_in_a_worker(script, context):
    command = script(f"""
        import torch
        class Squares(torch.utils.data.Dataset):
            def __len__(self): return 8
            def __getitem__(self, index): return index * index
        def work(rank):
            loader = torch.utils.data.DataLoader(Squares(), 2, num_workers=2, multiprocessing_context={context!r})
            return int(sum(loader).sum())
        if __name__ == "__main__":
            print(spawn(work))
    """)
    assert run(*command).stdout == "[140]\n"


def test_unseeded_generators_differ_and_pools_have_their_size(script):
    command = script("""
        import random, numpy.random, threadpoolctl, torch
        def draw(rank):
            return random.random(), numpy.random.rand(), torch.rand(2, dtype=torch.float64)[0].item()
        def pools(rank):
            return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())}
        if __name__ == "__main__":
            print(len({number for _ in range(2) for drawn in spawn(draw, nprocs=2) for number in drawn}))
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
            print(spawn(pools) == [{pb.discover()["cpu"].device_count}], spawn(pools, env={"OMP_NUM_THREADS": 1}))
    """)
    assert run(*command).stdout == "12\nTrue [{1}]\n"


def test_a_rank_that_is_early_connects_only_once_the_store_listens(free_port):
    def create_store(hostname, port, rank, world_size, timeout):
        return socket.create_connection((hostname, port), timeout=60).close() or rank

    module = types.SimpleNamespace(_create_c10d_store=create_store)
    rendezvous.remedy(module)
    with socket.socket() as server:
        server.bind(("127.0.0.1", free_port))
        with pytest.raises(ConnectionRefusedError):
            module._create_c10d_store("127.0.0.1", free_port, 0, 2, None)
        threading.Timer(0.1, server.listen).start()
        assert module._create_c10d_store("127.0.0.1", free_port, 1, 2, None) == 1

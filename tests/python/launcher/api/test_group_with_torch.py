"""A mistake costs one call, also in real gloo collectives."""

import os
import signal
import socket
import time

import pytest

import pjrt_bridge as pb
from support.running import answer_of, needs

pytestmark = [needs("torch"), pytest.mark.slow]


@pytest.fixture(scope="module")
def lasting():
    with pb.Group(3, accelerator="cpu", preload="torch") as group:
        yield group


@pytest.fixture
def group(lasting):
    lasting.run(lambda rank: ensure(), timeout=120)
    return lasting


def ensure(*modules):
    from pjrt_bridge.integrations.torch import ensure_process_group

    ensure_process_group(*modules)


def reduce(rank, **options):
    import torch

    value = torch.tensor([rank + 1])
    torch.distributed.all_reduce(value, **options)
    return value.item()


def receive(rank):
    import torch

    torch.distributed.recv(torch.zeros(1), (rank + 1) % 3)


def in_subgroup(rank):
    import torch

    subgroup = torch.distributed.new_group([0, 1])
    return rank == 1 or (rank == 0 and reduce(rank, group=subgroup))


def send_once(rank):
    import torch

    return rank == 2 or (torch.distributed.send if rank else torch.distributed.recv)(
        torch.ones(1), 1 - rank
    )


def test_groups_are_left_alone_if_no_collective_was_cut(group):
    group.run(send_once)
    with pytest.raises(pb.WorkerError) as caught:
        group.run(lambda rank: reduce(rank) and (1 / 0 if rank == 1 else time.sleep(1000)))
    assert "ensure_process_group" not in str(caught.value)
    assert group.run(reduce, timeout=60) == [6] * 3


@pytest.mark.parametrize(
    ("work", "options", "cause"),
    [
        (lambda rank: 1 / 0 if rank == 1 else reduce(rank), {}, "ZeroDivisionError"),
        (lambda rank: 1 / 0 if rank == 1 else receive(rank), {}, "ZeroDivisionError"),
        (lambda rank: 1 / 0 if rank == 1 else reduce(rank, async_op=True), {}, "ZeroDivisionError"),
        (receive, {"timeout": 0.5}, "in recv"),
        (reduce, {"timeout": 0.5, "ranks": 2}, "in all_reduce"),
        (in_subgroup, {"timeout": 2}, "in all_reduce"),
    ],
)
def test_ranks_come_back_from_a_collective(group, work, options, cause):
    def connect(rank):
        with socket.create_server(("127.0.0.1", 0)) as server:
            pb.state()["own"] = socket.create_connection(server.getsockname()), server.accept()[0]

    group.run(connect)
    with pytest.raises(pb.Error, match=f"(?s){cause}.*ensure_process_group"):
        group.run(work, **options)
    with pytest.raises(pb.WorkerError, match="ensure_process_group"):
        group.run(reduce, timeout=60)
    assert group.run(lambda rank: ensure() or reduce(rank), timeout=60) == [6] * 3
    own = group.run(lambda rank: pb.state()["own"][0].send(b"x") and pb.state()["own"][1].recv(1))
    assert own == [b"x"] * 3


def build(rank):
    import torch

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 1))
    pb.state().update(model=model, optimizer=torch.optim.Adam(model.parameters()))


def train(rank, steps, before_step=lambda number: None):
    import torch

    model, optimizer = pb.state()["model"], pb.state()["optimizer"]
    ensure(model)
    for number in range(steps):
        optimizer.zero_grad()
        model(torch.randn(4, 32)).sum().backward()
        before_step(number)
        optimizer.step()
    return model.module.weight.tolist()


def test_ctrl_c_stops_every_rank_after_the_same_step(group):
    def interrupt(number, caller=os.getpid()):  # noqa: B008
        if number == 3 and pb.is_master():
            os.kill(caller, signal.SIGINT)
            time.sleep(0.2)

    group.run(build)
    with pytest.raises(KeyboardInterrupt):
        group.run(train, [10**9, interrupt])
    first, *others = group.run(train, [3], timeout=60)
    assert others == [first, first]


def test_replicas_that_took_different_steps_do_not_stay_apart(group, capsys):
    group.run(build)
    with pytest.raises(pb.WorkerError):
        group.run(train, [1, lambda number: 1 / pb.global_ordinal()])
    first, *others = group.run(train, [0], timeout=60)
    assert others == [first, first]
    assert "weights differed" in capsys.readouterr().err


def test_fifty_faults_end_with_the_weights_of_an_unbroken_run():
    assert answer_of("groups/faulty_training.py", 50, 0)["same"]

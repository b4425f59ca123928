"""Run with `python -c`, as a notebook's cell: no worker can import what it defines."""

import dataclasses
import pickle

import pjrt_bridge as pb


@dataclasses.dataclass
class Score:
    value: int

    class Unit:
        pass


def double(value):
    return 2 * value


def work(rank):
    return pickle.dumps((Score(rank), Score.Unit, double))


print(
    [
        pickle.loads(each) == (Score(n), Score.Unit, double)
        for n, each in enumerate(pb.spawn(work, nprocs=2))
    ]
)

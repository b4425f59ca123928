"""Sends classes from its top and from under its guard. Its argument is `preload`."""

import ast
import dataclasses
import sys

import pjrt_bridge as pb


@dataclasses.dataclass
class Point:
    x: int


def work(rank, point, extra):
    return Point(point.x + rank), isinstance(point, Point), extra()


if __name__ == "__main__":

    class Guarded:
        def __call__(self):
            return self

    results = pb.spawn(work, (Point(5), Guarded()), 2, preload=ast.literal_eval(sys.argv[1]))
    print(
        [
            (point == Point(5 + n), same, type(extra) is Guarded)
            for n, (point, same, extra) in enumerate(results)
        ]
    )

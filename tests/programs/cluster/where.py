"""Launches with the options given as a literal, and prints where this task's replicas were."""

import ast
import os
import sys

import pjrt_bridge as pb


def where(rank):
    meeting_place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    return rank, pb.world_size(), pb.host_index(), *meeting_place


if __name__ == "__main__":
    options = ast.literal_eval(sys.argv[1]) if sys.argv[1:] else {}
    # One write, so that a launcher cannot mix two tasks' lines.
    os.write(1, f"{pb.placement().source, pb.spawn(where, **options)}\n".encode())

"""What users pickled with an earlier release opens whole. Never regenerate tests/stored."""

import pickle

import pjrt_bridge as pb
from support.running import ROOT


def test_version_1():
    stored = pickle.loads((ROOT / "tests/stored/version_1.pickle").read_bytes())
    availability, selection, placement, code, died, *errors = stored
    chips = (pb.Chip("kind", "address"),)
    assert availability == pb.Availability(1, chips, "plugin", "problem", "hint")
    assert (selection, placement) == (pb.resolve("cpu", [2, 0]), pb.placement())
    assert (code, type(died)) == (pb.StatusCode.ABORTED, pb.WorkerError)
    assert (died.rank, died.pid, died.exit_code, died.signal) == (1, 77, None, 9)
    assert died.traceback == "trace"
    assert [(type(error).__name__, str(error)) for error in errors] == [
        ("InvalidArgumentError", "INVALID_ARGUMENT: what\nremedy"),
        ("DeadlineExceededError", "DEADLINE_EXCEEDED: what\nremedy"),
        ("NotFoundError", "NOT_FOUND: what\nremedy"),
        ("FailedPreconditionError", "FAILED_PRECONDITION: what\nremedy"),
        ("Error", "UNIMPLEMENTED: what\nremedy"),
        ("UnavailableError", "UNAVAILABLE: what\nremedy"),
    ]

"""Makes clients with site-packages hidden, in workers and here, by detection and by name."""

import sys
import warnings

import pjrt_bridge as pb


def attempt(rank=0, accelerator="auto"):
    path, sys.path[:] = sys.path[:], [entry for entry in sys.path if "site-packages" not in entry]
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            pb.init(accelerator), pb.devices()
        return (
            pb.device_type(),
            len(pb.devices()),
            ["pip install" in str(w.message) for w in caught],
        )
    except pb.NotFoundError as error:
        return "pip install" in error.hint
    finally:
        sys.path[:] = path


if __name__ == "__main__":
    print([pb.spawn(attempt), pb.spawn(attempt, accelerator="cuda"), attempt(0, "cuda"), attempt()])

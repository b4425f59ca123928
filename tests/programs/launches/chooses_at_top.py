"""A script that chooses devices in its first lines. With arguments, it is for `run`."""

import json
import os
import sys

os.environ["PJRT_DEVICE"] = "TPU"
os.environ["CUDA_VISIBLE_DEVICES"] = "2,3"
os.environ["OWN"] = "rank " + os.environ.get("RANK", "none")
SEEN = [os.environ[name] for name in ("PJRT_DEVICE", "CUDA_VISIBLE_DEVICES", "OWN")]


def report(rank):
    os.environ["PJRT_DEVICE"] = "later"  # The function itself may change anything.
    return [*SEEN, os.environ["PJRT_DEVICE"]]


if __name__ == "__main__" and sys.argv[1:]:
    print(json.dumps(SEEN))
elif __name__ == "__main__":
    import pjrt_bridge as pb

    requests = [{"accelerator": "cpu"}, {"accelerator": "cuda", "devices": [1]}]
    print(json.dumps([pb.spawn(report, **request)[0] for request in requests]))

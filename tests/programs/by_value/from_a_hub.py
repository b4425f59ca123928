"""An object from a package that is on sys.path only while it loads, as under torch.hub."""

import importlib
import pickle
import sys
from pathlib import Path

import pjrt_bridge as pb


def work(rank, net):
    return net(3), pickle.dumps(net), net


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).with_name("hub")))
    net = importlib.import_module("zoo.net").Net()
    sys.path.pop()
    ((value, pickled, back),) = pb.spawn(work, [net])
    print(value, type(pickle.loads(pickled)) is type(back) is type(net))

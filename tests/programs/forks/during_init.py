"""Forks while another thread is inside the given plugin, which waits at its gate."""

import os
import pathlib
import signal
import sys
import threading
import time

import pjrt_bridge as pb

signal.alarm(60)
gate = os.environ["FAKE_PLUGIN_GATE"]
threading.Thread(target=lambda: pb.init(plugin=sys.argv[1])).start()
while not os.path.exists(gate + ".waiting"):
    time.sleep(0.01)
if os.fork() == 0:
    signal.alarm(60)
    try:
        pb.devices()
    except pb.Error as error:
        print((error.code.name, pb.world_size()), flush=True)
    os._exit(0)
os.wait()
pathlib.Path(gate).touch()

"""For workers to meet each other and the test through files."""

import os
import time


def announce(path, *pids):
    draft = path.with_suffix(".draft")
    draft.write_text(" ".join(map(str, pids or [os.getpid()])))
    draft.rename(path)


def await_file(*paths):
    give_up_at = time.monotonic() + 120
    while not all(path.exists() for path in paths):
        assert time.monotonic() < give_up_at, paths
        time.sleep(0.005)


def announced(*paths):
    await_file(*paths)
    return [int(pid) for path in paths for pid in path.read_text().split()]

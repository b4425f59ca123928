"""Programs that leave work to Python's exit. Usage: programs.py NAME [spawn PRELOAD]"""

# ruff: noqa: SIM115
import atexit
import ctypes
import gc
import gzip
import io
import logging.handlers
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import preloaded
from preloaded import archive

kept = []


def globals_of_every_kind():
    class Cyclic:
        shared = archive("class.zip")

        def __init__(self):
            self.archive, self.hook = archive("cycle.zip"), self.__init__

    text = open("text", "w")
    text.write("data")
    database = sqlite3.connect("database")
    database.execute("pragma journal_mode=wal")
    database.execute("create table t(x)")
    database.commit()
    kept.extend([Cyclic(), text, database, tempfile.NamedTemporaryFile(dir=".")])


def locals_of_a_function_that_raised():
    writer = io.BufferedWriter(gzip.GzipFile("out.gz", "wb", mtime=0))
    writer.write(b"data")
    others = archive("out.zip"), tempfile.NamedTemporaryFile(dir=".")
    atexit.register(lambda: print(len(os.listdir())))  # They last until after the handlers.
    raise ValueError(len(others))


def things_left_with_a_library():
    text = io.TextIOWrapper(open("out.txt", "wb"))
    text.write("data")
    preloaded.things += [text, archive("list.zip")]
    preloaded.Holder.archive = archive("class.zip")
    logging.results = open("module", "w")
    logging.results.write("data")


def frozen_objects():
    things_left_with_a_library()
    gc.freeze()


def exit_handlers_and_buffered_logs():
    handler = logging.handlers.MemoryHandler(100, target=logging.FileHandler("log"))
    logging.getLogger("job").addHandler(handler)
    logging.getLogger("job").warning("data")
    weakref.finalize(handler, print, "finalizer")
    atexit.register(print, "exit handler", end="")


def native_code():
    ctypes.CDLL(os.environ["ENDINGS_LIBRARY"]).Begin()


def write_late(name):
    time.sleep(0.2)
    Path(name).write_text("data")


def threads_and_children():
    multiprocessing.get_context("fork").Process(target=write_late, args=["child"]).start()
    threading.Thread(target=write_late, args=["thread"]).start()
    kept.append(ThreadPoolExecutor().submit(write_late, "pool"))


def threads_and_children_then_raise():
    threads_and_children()
    raise ValueError


def an_idle_pool_then_raise():
    pool, unclosed = multiprocessing.get_context("fork").Pool(2), archive("out.zip")
    raise ValueError(pool.map(abs, [1, 2]), unclosed.filename)


def a_daemon_thread_in_a_read():
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    threading.Thread(target=lambda pipe: pipe.read(), args=[child.stdout], daemon=True).start()
    time.sleep(0.1)
    preloaded.things.append(archive("out.zip"))


def forks_that_exit_raise_and_return():
    for name in ("exit", "raise", "return"):
        if (pid := os.fork()) == 0:
            kept.append(archive(f"{name}.zip"))
            atexit.register(print, name)
            if name != "return":
                raise SystemExit(3) if name == "exit" else ValueError()
            return
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def a_last_flush_that_fails():
    Path("before").touch()
    sys.stdout.reconfigure(write_through=False)
    print("unfinished", end="")
    os.dup2(os.open("/dev/full", os.O_WRONLY), 1)


def a_status_of_its_own():
    kept.append(archive("out.zip"))
    sys.exit(7)


def an_empty_message_for_a_status():
    kept.append(archive("out.zip"))
    sys.exit("")


def a_helper_that_cleans_up():
    kept.append(subprocess.Popen(["sh", "-c", "cat; sleep 0.01; touch cleaned"], stdin=-1))


def call(rank, name):
    globals()[name]()


if __name__ == "__main__":
    name, *spawning = sys.argv[1:]
    if not spawning:
        call(0, name)
    else:
        import pjrt_bridge as pb

        try:
            pb.spawn(call, [name], preload=spawning[1] != "none" and spawning[1])
        except pb.WorkerError as error:
            sys.exit(error.exit_code)

"""Everything that multiprocessing's spawn can hand to a child. Usage: (ours | multiprocessing)"""

import ctypes
import multiprocessing
import socket
import sys
from multiprocessing.shared_memory import SharedMemory

import pjrt_bridge as pb

CONTEXT = multiprocessing.get_context("spawn")


def make_memory(rank, name):
    memory = SharedMemory(name, create=True, size=1)
    memory.buf[0] = 9


def work(rank, things):
    things["barrier"].wait(60)
    with things["lock"]:
        things["value"].value += 1
        things["array"][rank] = things["memory"].buf[rank] = things["table"][rank] = rank + 1
        things["socket"].sendall(b"x")
    things["semaphore"].release()
    if rank == 0:
        near, far = CONTEXT.Pipe()
        things["between"].put(far)  # A descriptor from one worker to another, which takes a key.
        things["queue"].put(near.recv())
    else:
        things["between"].get().send("from rank 1")
        things["pipe"].send(things["plain"].value)
        things["event"].set()


def launch(fn, *args, count):
    if sys.argv[1] == "ours":
        return pb.spawn(fn, args, count, timeout=120)
    children = [CONTEXT.Process(target=fn, args=(rank, *args)) for rank in range(count)]
    return [child.start() for child in children], [child.join(120) for child in children]


if __name__ == "__main__":
    name = f"made-by-a-worker-{multiprocessing.current_process().pid}"
    launch(make_memory, name, count=1)  # Before this process has a resource tracker.
    made = SharedMemory(name)
    (near, far), (our_socket, their_socket) = CONTEXT.Pipe(), socket.socketpair()
    with CONTEXT.Manager() as manager:
        things = {
            "barrier": CONTEXT.Barrier(2),
            "lock": CONTEXT.Lock(),
            "value": CONTEXT.Value("i"),
            "plain": ctypes.c_double(1.5),
            "array": CONTEXT.RawArray("i", 2),
            "memory": SharedMemory(create=True, size=2),
            "table": manager.dict(),
            "socket": their_socket,
            "semaphore": CONTEXT.Semaphore(0),
            "between": CONTEXT.SimpleQueue(),
            "queue": CONTEXT.Queue(),
            "pipe": far,
            "event": CONTEXT.Event(),
        }
        launch(work, things, count=2)
        print(things["value"].value, things["array"][:], sorted(things["table"].items()))
    still_there = SharedMemory(things["memory"].name)
    print(bytes(still_there.buf), made.buf[0], our_socket.recv(9))
    print(things["semaphore"].get_value(), things["queue"].get(timeout=60), near.recv())
    print(things["event"].is_set())
    things["memory"].unlink()
    made.unlink()

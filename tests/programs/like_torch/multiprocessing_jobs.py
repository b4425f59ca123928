"""Prints what programs see under a `torch.multiprocessing`. Usage: (ours | torch)"""

import importlib
import multiprocessing
import os
import signal
import sys
import time

import torch

mp = importlib.import_module(
    "pjrt_bridge.integrations.torch_multiprocessing"
    if sys.argv[1] == "ours"
    else "torch.multiprocessing"
)


def look_around(index, tensor, queue, environment):
    tensor[index] += 1
    this = mp.current_process()
    os.environ.pop("TORCHINDUCTOR_CACHE_DIR", None)  # Importing torch._dynamo sets it.
    changed = sorted({*os.environ.items()} ^ {*environment.items()})
    seen = index, this.name, this.daemon, mp.get_start_method(), torch.get_num_threads(), changed
    queue.put((*seen, multiprocessing.parent_process().name, sys.stdin.read()))
    sys.exit(0)


def end(index, queue, pids):
    how = queue.get() if index else None
    pids.put(index)
    if how == "raise":
        raise ValueError("a bug")
    if how == "exit":
        sys.exit(3)
    if how == "signal":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(1000)


def nest(index, tensor):
    mp.spawn(add_one, (tensor,))


def add_one(index, tensor):
    tensor += 1
    return lambda: "a result is dropped, and need not be picklable"


def show_failure(how):
    queue, pids = (mp.get_context("spawn").SimpleQueue() for _ in range(2))
    context = mp.spawn(end, (queue, pids), 2, join=False)
    print(type(context), pids.get(), context.join(0.05), len(context.pids()))
    queue.put(how)
    context.processes[1].join(60)
    time.sleep(0.2)
    print([process.is_alive() for process in context.processes])  # Only join() stops the others.
    try:
        context.join(60)
    except mp.ProcessRaisedException as error:
        os.remove(context.error_files[1])
        print(error.error_index, error.msg.splitlines()[2], error.msg.splitlines()[-1])
    except mp.ProcessExitedException as error:
        print(error, error.exit_code, error.signal_name, error.error_pid == context.pids()[1])
    print([process.exitcode for process in context.processes])


if __name__ == "__main__":
    tensor, queue = torch.zeros(2), mp.get_context("spawn").SimpleQueue()
    print(mp.spawn(look_around, (tensor, queue, dict(os.environ)), 2, daemon=True))
    print(sorted([queue.get(), queue.get()]), tensor)
    for how in ("raise", "exit", "signal"):
        show_failure(how)
    mp.start_processes(nest, (tensor,))
    mp.start_processes(add_one, (tensor,), start_method="fork")
    print(
        tensor,
        mp.Queue.__name__,
        mp.get_all_sharing_strategies() == {"file_descriptor", "file_system"},
    )

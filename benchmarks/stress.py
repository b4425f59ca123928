"""Makes many launches, and sends each a random signal, to a random process, at a random moment.

Exits with status 1 if a launch hangs, leaves a process or a file, blames the wrong rank, or is
said to stall.
Only processes that this script started are signalled.
"""

import argparse
import collections
import contextlib
import datetime
import io
import json
import logging
import os
import random
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import psutil

import pjrt_bridge as pb
from pjrt_bridge._launcher.system import processes
from pjrt_bridge._launcher.wire import listing

WORKERS = 3
HANG_SECONDS = 20
STALL_SECONDS = 2  # No launch here stalls, so its error, or any verdict, is a fault.
SECONDS = {
    "fork": 0.12,
    "kept": 0.12,
    "group": 0.55,
    "pool": 0.3,
}  # About how long a kind of launch takes.
SIGNALS = [
    signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2,
    signal.SIGSEGV, signal.SIGABRT,
]  # fmt: skip


def work(rank: int) -> int:
    """Has a child, and fails as gloo does when the previous rank in a ring goes away."""
    child = subprocess.Popen(["sleep", "60"])
    name = f"\0{os.environ['PJRT_BRIDGE_LAUNCH_DIR']}/"
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as to_next:
        server.bind(f"{name}{rank}")
        server.listen()
        server.settimeout(0.5)
        give_up_at = time.monotonic() + 0.5
        try:
            while (
                to_next.connect_ex(f"{name}{(rank + 1) % WORKERS}")
                and time.monotonic() < give_up_at
            ):
                time.sleep(0.001)
            with server.accept()[0] as from_previous:
                for _ in range(30):
                    to_next.send(b"x")
                    if not from_previous.recv(1):
                        raise ConnectionResetError
                    time.sleep(0.002)
        except OSError:
            raise RuntimeError("Connection closed by peer") from None
    return child.pid


def work_with_gloo(rank: int) -> None:
    """Real DDP, whose module outlives its group."""
    import torch

    torch.distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=HANG_SECONDS))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    for _ in range(10):
        model(torch.ones(8)).sum().backward()
    torch.distributed.destroy_process_group()


def make_a_mistake(rank: int) -> None:
    if rank == 1:
        raise ZeroDivisionError
    pb.barrier()


def call_a_group() -> None:
    with pb.Group(WORKERS, accelerator="cpu", grace_period=1, stall_timeout=STALL_SECONDS) as group:
        group.run(work)
        try:
            group.run(make_a_mistake)
        except pb.WorkerError as error:
            if not isinstance(error.__cause__, ZeroDivisionError):
                raise
        group.submit(work).result()


def use_a_pool() -> None:
    with pb.DevicePool("cpu", WORKERS, grace_period=1) as pool:
        singles = [pool.submit(time.sleep, 0.03) for _ in range(WORKERS + 1)]
        futures: list[Future[Any]] = [*singles, pool.spawn(work, nprocs=WORKERS)]
        errors = [future.exception() for future in futures]
    for error in filter(None, errors):
        raise error


def launch(kind: str) -> None:
    if kind == "group":
        return call_a_group()
    if kind == "pool":
        return use_a_pool()
    pb.spawn(
        work_with_gloo if kind == "gloo" else work,
        nprocs=WORKERS,
        accelerator="cpu",
        grace_period=1,
        stall_timeout=STALL_SECONDS,
        preload="torch" if kind == "gloo" else kind != "fresh",
        env={"PJRT_BRIDGE_KEEP_WARM": "60" if kind == "kept" else None},
    )
    return None


def serve_as_caller() -> None:
    """Makes a launch for each line of input, and prints how it ended."""
    del sys.modules["__main__"].__file__  # Workers need none of this file's imports.
    launching = False

    def interrupt(number: int, frame: object) -> None:
        if launching:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    logged = io.StringIO()
    logging.basicConfig(stream=logged)
    for kind in map(str.strip, sys.stdin):
        outcome: dict[str, object] = {"end": "returned"}
        try:
            try:
                launching = True
                launch(kind)
            finally:
                launching = False
        except BaseException as error:
            outcome = {
                "end": type(error).__name__,
                "pid": getattr(error, "pid", 0),
                "text": repr(error),
            }
        if re.search("waited|disagree", logged.getvalue()):
            outcome = {"end": "verdict", "text": logged.getvalue()}
        print(json.dumps(outcome), flush=True)


def _adopted_templates() -> list[psutil.Process]:
    """One that is kept warm has left its first caller, and so has become this process's child."""
    templates = listing.templates()
    return [child for child in psutil.Process().children() if child.pid in templates]


class Trial:
    """One caller, which is replaced whenever it dies."""

    def __init__(self, directory: Path, generator: random.Random) -> None:
        self._directory = directory
        self._random = generator
        self._caller: subprocess.Popen[bytes] | None = None

    def _launch(self, kind: str) -> subprocess.Popen[bytes]:
        if self._caller is None:
            self._caller = subprocess.Popen(
                [sys.executable, __file__, "--caller"],
                env={**os.environ, "TMPDIR": str(self._directory)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
            self._launch(kind)  # Untouched, so that the signal does not find it still importing.
            self._outcome()
        assert self._caller and self._caller.stdin
        self._caller.stdin.write(b"%s\n" % kind.encode())
        return self._caller

    def _outcome(self) -> dict[str, Any]:
        assert self._caller and self._caller.stdout
        if not select.select([self._caller.stdout], [], [], HANG_SECONDS)[0]:
            return {"end": "hang"}
        return json.loads(self._caller.stdout.readline() or '{"end": "caller died"}')  # type: ignore[no-any-return]

    def _roles(self, caller: int) -> dict[str, list[psutil.Process]]:
        generation, roles = [psutil.Process(caller)], {}
        for role in ("caller", "template", "keeper", "worker", "grandchild"):
            if generation:
                roles[role] = generation
            parents = {process.pid for process in generation}
            generation = [p for p in psutil.process_iter(["ppid"]) if p.info["ppid"] in parents]
            if role == "caller":
                generation += _adopted_templates()
        return roles

    def run(self, kind: str) -> tuple[str, str, list[str]]:
        """The role that was signalled, how the launch ended, and what went wrong."""
        caller = self._launch(kind)
        time.sleep(self._random.uniform(0, SECONDS.get(kind, 0.4)))
        roles = self._roles(caller.pid)
        role = self._random.choice([*roles, *["worker"] * 2 * ("worker" in roles)])
        victim, number = self._random.choice(roles[role]), self._random.choice(SIGNALS)
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.send_signal(number)
        outcome = self._outcome()

        faults = ["hang"] if outcome["end"] == "hang" else []
        # A worker may be blamed if it was the victim, or if the caller passed the signal to all.
        passed_on = role == "caller" and number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)
        if outcome["end"] == "WorkerError" and outcome["pid"] != victim.pid and not passed_on:
            faults.append("wrong rank")
        if outcome["end"] not in (
            "returned",
            "caller died",
            "KeyboardInterrupt",
            "WorkerError",
            "UnavailableError",
        ):
            faults.append("unexpected ending")
        if role == "caller" or faults:  # The signal may yet kill it, so it serves no other trial.
            self.end_caller()
        faults += self.leftovers(templates_may_stay=kind == "kept")
        if faults:
            print(f"{faults} after {number.name} to the {role}: {outcome}", flush=True)
        return role, outcome["end"], faults

    def end_caller(self) -> None:
        if self._caller:
            self._caller.kill()
            self._caller.communicate()
        self._caller = None

    def leftovers(self, templates_may_stay: bool) -> list[str]:
        """What remains after a moment, apart from a live caller and its template."""
        give_up_at = time.monotonic() + 5
        while True:
            caller = self._caller.pid if self._caller else 0
            left, spared = [], _adopted_templates() if templates_may_stay or caller else []
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess, ChildProcessError):
                    if process.status() == psutil.STATUS_ZOMBIE:
                        os.waitpid(process.pid, os.WNOHANG)
                    elif caller not in (process.pid, process.ppid()) and process not in spared:
                        left.append(process.pid)
            # Importing torch._dynamo makes its cache there, under any launcher.
            files = {*self._directory.iterdir()} - {*self._directory.glob("torchinductor_*")}
            faults = ["survivor"] * bool(left) + ["leftover file"] * bool(files)
            if not faults or time.monotonic() > give_up_at:
                processes.send_signal(left, signal.SIGKILL)
                return faults
            time.sleep(0.01)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=1000)
    parser.add_argument("--gloo", type=float, default=0.1, help="the share that runs real DDP")
    parser.add_argument("--keep-warm", type=float, default=0.3, help="the share that is kept warm")
    parser.add_argument("--groups", type=float, default=0.2, help="the share that calls a group")
    parser.add_argument("--pools", type=float, default=0.1, help="the share that uses a pool")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--caller", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.caller:
        serve_as_caller()
        return 0
    processes.adopt_orphans()  # So that a survivor stays in sight.
    with tempfile.TemporaryDirectory() as directory:
        trial = Trial(Path(directory), random.Random(options.seed))
        try:
            with_gloo = round(options.launches * options.gloo)
            kept = round(options.launches * options.keep_warm)
            groups = round(options.launches * options.groups)
            pools = round(options.launches * options.pools)
            plain = range(options.launches - with_gloo - kept - groups - pools)
            results = [trial.run("fork" if n % 10 else "fresh") for n in plain]
            results += [trial.run("group") for _ in range(groups)]
            results += [trial.run("pool") for _ in range(pools)]
            trial.end_caller()
            results += [trial.run("kept") for _ in range(kept)]
            processes.send_signal([each.pid for each in _adopted_templates()], signal.SIGTERM)
            trial.end_caller()  # The gloo launches come together, so that they share a template.
            stayed = trial.leftovers(templates_may_stay=False)
            results += [trial.run("gloo") for _ in range(with_gloo)]
        finally:
            trial.end_caller()
    faults = collections.Counter(fault for _, _, found in results for fault in found)
    faults.update(stayed)
    print("signalled:", dict(collections.Counter(role for role, _, _ in results)))
    print("ended:", dict(collections.Counter(end for _, end, _ in results)))
    print(f"{len(results)} launches, faults: {dict(faults) or 'none'}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

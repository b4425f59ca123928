"""Hosts that are network namespaces, joined by a bridge and cut off from everything else."""

import contextlib
import os
import shutil

import pytest

from support.running import background, run

WAIT = ["sh", "-c", "echo; exec cat"]  # Says that it runs, and keeps the namespace until EOF.


def address(index):
    return f"10.77.0.{index + 1}"


@contextlib.contextmanager
def hosts(count):
    """Yields a command prefix for each host. Its interface is eth0."""
    if (
        os.geteuid() != 0
        or not shutil.which("ip")
        or run("unshare", "-n", "true", status=None).returncode
    ):
        pytest.skip("needs root, iproute2 and network namespaces")
    with contextlib.ExitStack() as stack:
        holders = [
            stack.enter_context(background("unshare", "-n", *WAIT, stdin=-1))
            for _ in range(count + 1)
        ]
        for holder in holders:
            holder.stdout.readline()
        switch, *prefixes = [["nsenter", "-n", "-t", str(holder.pid)] for holder in holders]

        def configure(prefix, *lines):
            run(*prefix, "ip", "-batch", "-", input="\n".join(lines))

        configure(switch, "link add hub up type bridge")
        for index, prefix in enumerate(prefixes):
            peer = f"peer name eth0 netns {holders[index + 1].pid}"
            configure(switch, f"link add port{index} up master hub type veth {peer}")
            configure(
                prefix,
                f"addr add {address(index)}/24 dev eth0",
                "link set eth0 up",
                "link set lo up",
            )
        yield prefixes

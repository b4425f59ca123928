"""`jax_platform.py ACCELERATOR STYLE...`: where JAX computes in a job, or why the job fails.

The styles are "spawn" of integrations.jax, "plain" for pb.spawn with no set-up, and "late" for a
process whose JAX has made a CPU backend before initialize().
"""

import sys

import jax

import pjrt_bridge as pb
from pjrt_bridge.integrations import jax as pb_jax


def platform(index):
    return jax.default_backend()


def late(rank):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_platform_name", "cpu")
    jax.devices()
    pb_jax.initialize()
    return jax.default_backend()


STYLES = {
    "spawn": (pb_jax.spawn, platform),
    "plain": (pb.spawn, platform),
    "late": (pb.spawn, late),
}

if __name__ == "__main__":
    accelerator, *styles = sys.argv[1:]
    outcomes = []
    for launch, work in map(STYLES.get, styles):
        try:
            outcomes += launch(work, accelerator=accelerator, devices=1, timeout=150)
        except pb.WorkerError as error:
            outcomes.append(str(error.__cause__))
    print(outcomes)

"""For each host's variables: its first host, process count and process index by our plan, by JAX's
own cluster code, and by that code under our worker's variables.
"""

import json
import sys

from jax._src.clusters.cloud_tpu_cluster import GkeTpuCluster

from pjrt_bridge._launcher.system.variables import changed_environment
from support.tpu.plans import environments


def by_jax():
    address = GkeTpuCluster.get_coordinator_address(5, None)
    return address.split(":")[0], GkeTpuCluster.get_process_count(), GkeTpuCluster.get_process_id()


def compare(variables):
    with changed_environment(variables):
        [worker] = environments("auto", 4)
        ours = worker["MASTER_ADDR"], int(worker["WORLD_SIZE"]), int(worker["RANK"])
        before = by_jax()
        with changed_environment(worker):
            return [ours, before, by_jax()]


print([compare(variables) for variables in json.loads(sys.argv[1])])

"""What a TPU launch would give its workers, without starting any."""

import pjrt_bridge as pb


def plan(devices="auto", devices_per_process=None):
    return pb.native._plan_launch("spawn", "tpu", devices, None, devices_per_process, {})


def environments(*request):
    planned = plan(*request)
    return [planned.shared_environment | own for own in planned.worker_environments]


def column(workers, name):
    return [worker[name] for worker in workers]

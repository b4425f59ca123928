"""An accelerator whose cards are the files npu0, npu1... in the directory ACME_NODES."""

import os
from pathlib import Path

import pjrt_bridge as pb

NODES = Path(os.environ["ACME_NODES"])


class Npu(pb.Accelerator):
    name = "npu"
    driver_nodes = (f"{NODES}/npu*",)

    def probe(self):
        cards = [pb.Chip("NPU 9000", node.name) for node in sorted(NODES.glob("npu*"))]
        return pb.Availability(len(cards), cards)

    def plugin(self):
        return "acme_npu/plugin.so"

    def worker_environment(self, selection, local_process_index):
        return {"NPU_CARD": str(selection.devices[local_process_index])}

    def client_options(self, devices):
        return {"cpu_device_count": len(devices)}
